#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace lockstep::trainer {

/// How many greedy answers equal the records' own, apart from spaces at the ends.
struct ExactMatch {
  struct Miss {
    std::string prompt;
    std::string answer;
    std::string prediction;
  };

  std::size_t records = 0;
  std::size_t matches = 0;
  std::vector<Miss> misses{};  ///< The first few.
  std::size_t truncated = 0;   ///< Misses that were right as far as they were allowed to go.

  double share() const { return static_cast<double>(matches) / static_cast<double>(records); }

  /// Such as "81.2%".
  std::string percent() const;

  /// A paragraph that is safe for a terminal, or nothing.
  std::string misses_text() const;

  nlohmann::ordered_json misses_json() const;
};

}  // namespace lockstep::trainer
