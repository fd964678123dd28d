#pragma once

// BERT's tokenizer. Text is cut at whitespace and around each punctuation mark. A word then gives
// its longest prefix that is a token, again and again, or one unknown token if that gets stuck.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/data/tokenizer/bpe.hpp"
#include "lockstep/data/tokenizer/pattern.hpp"

namespace lockstep::detail {

class WordPiece {
 public:
  /// `prefix` marks the tokens that continue a word. A word of more than `max_characters` is
  /// unknown.
  WordPiece(std::string prefix, std::size_t max_characters);

  /// Returns what the token decodes to: its text, after a space if it starts a word.
  std::string add(const std::string& spelling, std::int32_t id);

  void set_unknown(std::int32_t id) { unknown_ = id; }

  /// Appends the ids of normalized text.
  void encode(std::string_view text, Pattern::Scratch& scratch,
              std::vector<std::int32_t>& ids) const;

  /// A place near the end of `text` where it can be cut without changing its words; or 0.
  static std::size_t safe_cut(std::string_view text);

 private:
  /// False if some part of the word has no token.
  bool encode_word(std::string_view word, std::vector<std::int32_t>& ids) const;

  std::string prefix_;
  std::size_t max_characters_;
  Pattern words_;
  ByWord<std::int32_t> starts_;
  ByWord<std::int32_t> continuations_;  // Without their prefix.
  std::size_t longest_ = 0;             // In bytes.
  std::int32_t unknown_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/word_piece.ipp"
#endif
