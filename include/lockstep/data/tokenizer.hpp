#pragma once

// Needs the target lockstep::io.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/data/bpe.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/tokenizer_files.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep {
namespace detail {

/// Text to ids: find the added tokens, cut what lies between them into words, and merge each word.
/// It keeps working memory, so it is for one thread.
class TextEncoder {
 public:
  explicit TextEncoder(const TokenizerModel& model) : model_(&model), words_(model.bpe) {}

  /// Appends the ids of `text`, which is valid UTF-8, and returns how many bytes that used. If
  /// `more` text will follow, it leaves the end, whose ids may depend on what comes.
  std::size_t encode(std::string_view text, bool more, std::vector<std::int32_t>& ids) {
    const PreTokenizer& words = *model_->pre_tokenizer;
    std::size_t settled = text.size() - std::min(text.size(), more ? model_->added.lookahead() : 0);
    while (settled < text.size() && continues_character(text[settled])) {
      --settled;
    }
    const auto encode_word = [&](std::string_view word) { words_.encode(word, ids); };
    std::size_t done = 0;
    while (const auto added = model_->added.find(text, {done, settled})) {
      words.split(text.substr(done, added->bytes.begin - done), scratch_, encode_word);
      ids.push_back(added->id);
      done = added->bytes.end;
    }
    std::string_view rest = text.substr(done, std::max(done, settled) - done);
    if (more) {
      rest = rest.substr(0, words.safe_cut(rest, scratch_));
    }
    words.split(rest, scratch_, encode_word);
    return done + rest.size();
  }

 private:
  const TokenizerModel* model_;
  WordEncoder words_;
  Pattern::Scratch scratch_;
};

class CorpusReader;

}  // namespace detail

/// The byte-level BPE tokenizer of a Hugging Face folder. Copies share it, and any number of
/// threads may use it at once.
class Tokenizer {
 public:
  /// Reads tokenizer.json, or else vocab.json and merges.txt.
  explicit Tokenizer(const std::filesystem::path& folder)
      : model_(
            std::make_shared<const detail::TokenizerModel>(detail::TokenizerLoader::load(folder))) {
  }

  /// Whether the folder has a tokenizer of any kind, even one that the constructor will refuse.
  static bool exists_in(const std::filesystem::path& folder) {
    const auto names = {"tokenizer.json", "vocab.json", "merges.txt", "tokenizer.model"};
    return std::any_of(names.begin(), names.end(),
                       [&](const char* name) { return detail::is_present(folder / name); });
  }

  /// The ids of UTF-8 text. Special tokens in the text are recognised, and none is added.
  std::vector<std::int32_t> encode(std::string_view text) const {
    if (const std::size_t valid = detail::valid_utf8_prefix(text); valid < text.size()) {
      detail::fail("cannot tokenize text that is not UTF-8: byte ",
                   detail::hex_byte(detail::byte_at(text, valid)), " at offset ", valid,
                   " starts no whole character");
    }
    std::vector<std::int32_t> ids;
    detail::TextEncoder(*model_).encode(text, false, ids);
    return ids;
  }

  /// The bytes of `ids`, which may end inside a character: see `to_valid_utf8`. An id with no token
  /// gives nothing, since models often pad their vocabulary past the tokenizer's.
  std::string decode(std::span<const std::int32_t> ids) const {
    std::string bytes;
    for (const std::int32_t id : ids) {
      if (id < 0) {
        detail::fail("cannot decode token ", id, ": ids start at 0");
      }
      if (const auto found = model_->bytes_of.find(id); found != model_->bytes_of.end()) {
        bytes += found->second;
      }
    }
    return bytes;
  }

  /// The folder's `eos_token`, or else the usual end-of-text token if the vocabulary has it.
  std::optional<std::int32_t> end_of_text() const { return model_->end_of_text; }

  /// One more than the largest id.
  std::size_t vocabulary() const { return model_->vocabulary; }

  /// The files to copy for another folder to have this tokenizer.
  const std::vector<std::filesystem::path>& files() const { return model_->files; }

 private:
  friend detail::CorpusReader;
  std::shared_ptr<const detail::TokenizerModel> model_;
};

}  // namespace lockstep
