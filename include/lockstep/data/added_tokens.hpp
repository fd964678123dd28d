#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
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

  /// A `normalized` token gives way to any other that overlaps it, as in transformers.
  void add(std::string_view text, std::int32_t id, bool normalized) {
    (normalized ? normalized_ : literal_).add(text, id);
    longest_ = std::max(longest_, text.size());
  }

  /// How far past a position the text must be known to say which token, if any, starts there.
  std::size_t lookahead() const { return 2 * longest_; }

  /// The first token that starts within `starts`; the longest, if several start together.
  std::optional<Match> find(std::string_view text, Range starts) const {
    for (std::size_t begin = starts.begin; begin < starts.end; ++begin) {
      if (const std::optional<Match> match = literal_.longest_at(text, begin)) {
        return match;
      }
      if (const std::optional<Match> match = normalized_.longest_at(text, begin)) {
        std::size_t end = begin + 1;
        while (end < match->bytes.end && !literal_.longest_at(text, end)) {
          ++end;
        }
        if (const std::optional<Match> clear = normalized_.longest_at(text.substr(0, end), begin)) {
          return clear;
        }
      }
    }
    return std::nullopt;
  }

 private:
  class Trie {
   public:
    void add(std::string_view text, std::int32_t id) {
      starts_.at(byte_at(text, 0)) = true;
      std::size_t node = 0;
      for (const char byte : text) {
        node = edges_.try_emplace({node, byte}, edges_.size() + 1).first->second;
      }
      ids_.resize(edges_.size() + 1);
      ids_[node] = id;
    }

    std::optional<Match> longest_at(std::string_view text, std::size_t begin) const {
      std::optional<Match> longest;
      if (!starts_[byte_at(text, begin)]) {
        return longest;
      }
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

   private:
    std::array<bool, 256> starts_{};
    std::map<std::pair<std::size_t, char>, std::size_t> edges_;  // Node 0 is the root.
    std::vector<std::optional<std::int32_t>> ids_;
  };

  Trie literal_;
  Trie normalized_;
  std::size_t longest_ = 0;
};

}  // namespace lockstep::detail
