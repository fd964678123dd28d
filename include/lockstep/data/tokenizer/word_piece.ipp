#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/word_piece.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

// ASCII's symbols, such as $ and +, count as punctuation.
LOCKSTEP_INLINE WordPiece::WordPiece(std::string prefix, std::size_t max_characters)
    : prefix_(std::move(prefix)),
      max_characters_(max_characters),
      words_(R"([\p{P}$+<=>^`|~]|[^\p{P}$+<=>^`|~\t-\r\x{85}\p{Z}]+)") {}

LOCKSTEP_INLINE std::string WordPiece::add(const std::string& spelling, std::int32_t id) {
  longest_ = std::max(longest_, spelling.size());
  starts_[spelling] = id;
  if (!spelling.starts_with(prefix_)) {
    return ' ' + spelling;
  }
  std::string rest = spelling.substr(prefix_.size());
  continuations_[rest] = id;
  return rest;
}

LOCKSTEP_INLINE void WordPiece::encode(std::string_view text, Pattern::Scratch& scratch,
                                       std::vector<std::int32_t>& ids) const {
  for (std::size_t done = 0; done < text.size();) {
    const std::optional<Range> word = words_.find(text, done, scratch);
    if (!word) {
      break;
    }
    if (const std::size_t before = ids.size();
        !encode_word(text.substr(word->begin, word->size()), ids)) {
      ids.resize(before);
      ids.push_back(unknown_);
    }
    done = word->end;
  }
}

LOCKSTEP_INLINE std::size_t WordPiece::safe_cut(std::string_view text) {
  const std::size_t gap = text.find_last_of(" \n");
  return gap == text.npos ? 0 : gap + 1;
}

LOCKSTEP_INLINE bool WordPiece::encode_word(std::string_view word,
                                            std::vector<std::int32_t>& ids) const {
  const auto trailing = std::count_if(word.begin(), word.end(), continues_character);
  if (word.size() - static_cast<std::size_t>(trailing) > max_characters_) {
    return false;
  }
  // Tokens are valid UTF-8, so none matches a prefix that ends inside a character.
  for (const ByWord<std::int32_t>* tokens = &starts_; !word.empty(); tokens = &continuations_) {
    auto found = tokens->end();
    for (std::size_t size = std::min(word.size(), longest_); found == tokens->end(); --size) {
      if (size == 0) {
        return false;
      }
      found = tokens->find(word.substr(0, size));
    }
    ids.push_back(found->second);
    word.remove_prefix(found->first.size());
  }
  return true;
}

}  // namespace lockstep::detail
