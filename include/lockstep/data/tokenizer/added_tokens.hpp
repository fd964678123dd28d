#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/core/range.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

/// Tokens such as <|endoftext|>, which are found in the text before it is cut into words.
class AddedTokens {
 public:
  /// The work at each position of a text grows with the longest token, so that has a limit.
  static constexpr std::size_t max_bytes = 256;

  struct Match {
    Range bytes;
    std::int32_t id = 0;
  };

  void add(std::string_view text, std::int32_t id) {
    starts_.at(byte_at(text, 0)) = true;
    std::size_t node = 0;
    for (const char byte : text) {
      node = edges_.try_emplace({node, byte}, edges_.size() + 1).first->second;
    }
    ids_.resize(edges_.size() + 1);
    ids_[node] = id;
    longest_ = std::max(longest_, text.size());
  }

  /// The length of the prefix of `text` that can be searched now. If `more` text follows, a token
  /// that starts in the rest may be incomplete.
  std::size_t settled(std::string_view text, bool more) const {
    std::size_t end = text.size() - std::min(text.size(), more ? longest_ : 0);
    while (end < text.size() && continues_character(text[end])) {
      --end;
    }
    return end;
  }

  /// The first token that starts within `starts`; the longest, if several start together.
  std::optional<Match> find(std::string_view text, Range starts) const {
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

 private:
  std::optional<Match> longest_at(std::string_view text, std::size_t begin) const {
    std::optional<Match> longest;
    std::size_t node = 0;
    for (std::size_t end = begin; end < text.size(); ++end) {
      const auto edge = edges_.find({node, text[end]});
      if (edge == edges_.end()) {
        break;
      }
      node = edge->second;
      if (const std::optional<std::int32_t> id = ids_[node]) {
        longest = Match{{begin, end + 1}, *id};
      }
    }
    return longest;
  }

  std::array<bool, 256> starts_{};
  std::map<std::pair<std::size_t, char>, std::size_t> edges_;  // A trie. Node 0 is the root.
  std::vector<std::optional<std::int32_t>> ids_;
  std::size_t longest_ = 0;
};

}  // namespace lockstep::detail
