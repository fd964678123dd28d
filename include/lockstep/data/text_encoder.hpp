#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/data/bpe.hpp"
#include "lockstep/data/tokenizer_model.hpp"

namespace lockstep::detail {

/// Text to ids: find the added tokens, normalize what lies between them, find the added tokens of
/// normalized text, cut the rest into words, and merge each word. It is for one thread.
class TextEncoder {
 public:
  explicit TextEncoder(const TokenizerModel& model) : model_(&model), words_(model.bpe) {}

  /// Appends the ids of `text`, which is valid UTF-8, and returns how many bytes that used. If
  /// `more` text will follow, it leaves the end, whose ids may depend on what comes. Otherwise the
  /// document ends.
  std::size_t encode(std::string_view text, bool more, std::vector<std::int32_t>& ids) {
    const std::size_t settled = model_->added.settled(text, more);
    std::size_t done = 0;
    while (const auto added = model_->added.find(text, {done, settled})) {
      normalize(text.substr(done, added->bytes.begin - done), false, ids);
      add_token(added->id, ids);
      done = added->bytes.end;
    }
    done += normalize(text.substr(done, std::max(done, settled) - done), more, ids);
    place_ = more ? place_ : PiecePlace::document_start;
    return done;
  }

 private:
  void add_token(std::int32_t id, std::vector<std::int32_t>& ids) {
    ids.push_back(id);
    place_ = PiecePlace::after_token;
  }

  std::size_t normalize(std::string_view text, bool more, std::vector<std::int32_t>& ids) {
    const Normalizer& normalizer = model_->normalizer;
    if (normalizer.empty()) {
      return encode_normalized(text, more, ids);
    }
    text = text.substr(0, more ? normalizer.safe_cut(text) : text.size());
    normalized_ += normalizer.apply(text, normalizing_);
    normalizing_ = more && (normalizing_ || !text.empty());
    // Text with no place to cut is tried again only once it has doubled, to keep the time linear.
    if (!more || normalized_.size() >= enough_) {
      normalized_.erase(0, encode_normalized(normalized_, more, ids));
      enough_ = 2 * normalized_.size();
    }
    if (normalized_.size() > 2 * WordEncoder::max_word_bytes) {
      fail("cannot tokenize a word past the limit of ", WordEncoder::max_word_bytes, " bytes");
    }
    return text.size();
  }

  std::size_t encode_normalized(std::string_view text, bool more, std::vector<std::int32_t>& ids) {
    const std::size_t settled = model_->normalized_added.settled(text, more);
    std::size_t done = 0;
    while (const auto added = model_->normalized_added.find(text, {done, settled})) {
      encode_words(text.substr(done, added->bytes.begin - done), ids);
      add_token(added->id, ids);
      done = added->bytes.end;
    }
    std::string_view rest = text.substr(done, std::max(done, settled) - done);
    rest = rest.substr(0, more ? safe_cut(rest) : rest.size());
    encode_words(rest, ids);
    return done + rest.size();
  }

  void encode_words(std::string_view text, std::vector<std::int32_t>& ids) {
    const auto encode_word = [&](std::string_view word) { words_.encode(word, ids); };
    if (model_->metaspace) {
      model_->metaspace->split(text, place_, encode_word);
    } else if (model_->pre_tokenizer) {
      model_->pre_tokenizer->split(text, scratch_, encode_word);
    }
    place_ = text.empty() ? place_ : PiecePlace::continued;
  }

  /// A place near the end of `text` where it can be cut without changing its ids; or 0.
  std::size_t safe_cut(std::string_view text) {
    if (model_->pre_tokenizer) {
      return model_->pre_tokenizer->safe_cut(text, scratch_);
    }
    std::string_view right;
    for (std::size_t cut = text.size(); cut > 0 && model_->bpe.alphabet;) {
      const std::string_view character = character_before(text, cut);
      const std::string_view left = character == " " ? space_mark : character;
      if (!right.empty() && model_->bpe.alphabet->separates(left, right)) {
        return cut;
      }
      right = left;
      cut -= character.size();
    }
    return 0;
  }

  const TokenizerModel* model_;
  WordEncoder words_;
  Pattern::Scratch scratch_;
  PiecePlace place_ = PiecePlace::document_start;
  std::string normalized_;    // Text that is normalized, and waits for the end of a word.
  std::size_t enough_ = 0;    // The size at which to look for that again.
  bool normalizing_ = false;  // Part of the text since the last added token is normalized.
};

}  // namespace lockstep::detail
