#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/added_tokens.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void AddedTokens::add(std::string_view text, std::int32_t id) {
  starts_.at(byte_at(text, 0)) = true;
  std::size_t node = 0;
  for (const char byte : text) {
    if (trie_[node].bytes.find(byte) == std::string::npos) {
      trie_[node].bytes.push_back(byte);
      trie_[node].children.push_back(trie_.size());
      trie_.emplace_back();
    }
    node = trie_[node].children[trie_[node].bytes.find(byte)];
  }
  trie_[node].id = id;
  longest_ = std::max(longest_, text.size());
}

LOCKSTEP_INLINE std::size_t AddedTokens::settled(std::string_view text, bool more) const {
  std::size_t end = text.size() - std::min(text.size(), more ? longest_ : 0);
  while (end < text.size() && continues_character(text[end])) {
    --end;
  }
  return end;
}

LOCKSTEP_INLINE std::optional<AddedTokens::Match> AddedTokens::find(std::string_view text,
                                                                    Range starts) const {
  for (std::size_t begin = starts.begin; longest_ != 0 && begin < starts.end; ++begin) {
    if (!starts_[byte_at(text, begin)]) {
      continue;
    }
    if (const std::optional<Match> match = longest_at(text, begin)) {
      return match;
    }
  }
  return std::nullopt;
}

LOCKSTEP_INLINE std::optional<AddedTokens::Match> AddedTokens::longest_at(std::string_view text,
                                                                          std::size_t begin) const {
  std::optional<Match> longest;
  std::size_t node = 0;
  for (std::size_t end = begin; end < text.size(); ++end) {
    const std::size_t child = trie_[node].bytes.find(text[end]);
    if (child == std::string::npos) {
      break;
    }
    node = trie_[node].children[child];
    if (const std::optional<std::int32_t> id = trie_[node].id) {
      longest = Match{{begin, end + 1}, *id};
    }
  }
  return longest;
}

}  // namespace lockstep::detail
