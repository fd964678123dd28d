#pragma once

// Needs the target lockstep::io.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/data/tokenizer/model.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep {

class ChatFormat;

namespace detail {

class CorpusReader;

}  // namespace detail

struct TokenizerOptions {
  /// For an adapter: its base model's folder, which has config.json and generation_config.json.
  std::filesystem::path base{};
};

/// The BPE or WordPiece tokenizer of a Hugging Face folder. Copies share it, and any number of
/// threads may use it at once.
///
/// The ids can differ from transformers' in two cases. For SmolLM2, `AutoTokenizer` in transformers
/// 5.17 leaves out the `Digits` step of tokenizer.json, which changes the ids of whitespace before
/// some digits. Lockstep follows the file, as `PreTrainedTokenizerFast` does. And very new Unicode
/// characters depend on the versions of PCRE2 and utf8proc that are installed. For WordPiece, that
/// includes marks and punctuation added after Unicode 8.
class Tokenizer {
 public:
  /// Reads tokenizer.json, or else vocab.json and merges.txt, or else vocab.txt.
  explicit Tokenizer(const std::filesystem::path& folder, const TokenizerOptions& options = {});

  /// Whether the folder has a tokenizer of any kind, even one that the constructor will refuse.
  static bool exists_in(const std::filesystem::path& folder);

  /// The ids of UTF-8 text. Special tokens in the text are recognised, and none is added.
  std::vector<std::int32_t> encode(std::string_view text) const;

  /// The bytes of `ids`, which may end inside a character: see `to_valid_utf8`. An id with no token
  /// gives nothing, since models often pad their vocabulary past the tokenizer's. It works token by
  /// token, so it keeps any space that the tokenizer put before the text.
  std::string decode(std::span<const std::int32_t> ids) const;

  /// BOS, which goes before plain text such as a document or a prompt. A chat template writes its
  /// own. For WordPiece it is [CLS].
  std::optional<std::int32_t> first_token() const { return model_->first_token; }

  /// EOS, which goes between documents: the folder's `eos_token`, or else <|endoftext|> or
  /// <|end_of_text|> if the vocabulary has it, or else the model's first `eos_token_id`. For
  /// WordPiece it is [SEP].
  std::optional<std::int32_t> end_of_text() const { return model_->end_of_text; }

  /// The tokens that end generation: `end_of_text`, and every `eos_token_id` of config.json and
  /// generation_config.json.
  const std::vector<std::int32_t>& end_tokens() const { return model_->end_tokens; }

  /// Whether `id` is one of the added tokens, special or not, such as <|im_end|>.
  bool is_added(std::int32_t id) const;

  /// One more than the largest id.
  std::size_t vocabulary() const { return model_->vocabulary; }

  /// The files to copy for another folder to have this tokenizer.
  const std::vector<std::filesystem::path>& files() const { return model_->files; }

 private:
  friend ChatFormat;
  friend detail::CorpusReader;
  std::shared_ptr<const detail::TokenizerModel> model_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer.ipp"
#endif
