#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/range.hpp"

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

  void add(std::string_view text, std::int32_t id);

  /// The length of the prefix of `text` that can be searched now. If `more` text follows, a token
  /// that starts in the rest may be incomplete.
  std::size_t settled(std::string_view text, bool more) const;

  /// The first token that starts within `starts`; the longest, if several start together.
  std::optional<Match> find(std::string_view text, Range starts) const;

 private:
  struct Node {
    std::string bytes;  ///< One for each child.
    std::vector<std::size_t> children;
    std::optional<std::int32_t> id;
  };

  std::optional<Match> longest_at(std::string_view text, std::size_t begin) const;

  std::array<bool, 256> starts_{};
  std::vector<Node> trie_{1};  // The root is first.
  std::size_t longest_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/added_tokens.ipp"
#endif
