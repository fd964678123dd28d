#pragma once

// A template comes with a downloaded model, so nothing that it says may hang or exhaust the
// process. Time is counted in steps and bytes, so a template passes or fails on any machine alike.

#include <cstddef>

#include "lockstep/core/error.hpp"

namespace lockstep::detail::jinja {

inline constexpr std::size_t max_source_bytes = std::size_t{1} << 20U;
inline constexpr std::size_t max_nesting = 64;  ///< Of brackets, of blocks, and of lists in lists.
inline constexpr std::size_t max_depth = 400;   ///< Of expressions, blocks and macro calls in all.

/// Refuses a part of Jinja or Python that is not implemented. `what` names it.
template <class... Parts>
[[noreturn]] void unsupported(const Parts&... what) {
  fail(what..., " is outside the subset of Jinja that Lockstep renders");
}

/// Counts a level of recursion for as long as it lives.
class Level {
 public:
  Level(std::size_t& depth, std::size_t limit);
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  std::size_t& depth_;
};

/// The work that one rendering may do. A longer input is allowed more.
class Budget {
 public:
  explicit Budget(std::size_t input_bytes)
      : most_steps_(1'000'000 + 16 * input_bytes),
        most_bytes_((std::size_t{64} << 20U) + 256 * input_bytes) {}

  void step();

  /// Counts `times` runs of `bytes` that are made or searched.
  void spend(std::size_t bytes, std::size_t times = 1);

 private:
  std::size_t most_steps_;
  std::size_t most_bytes_;
  std::size_t steps_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/limits.ipp"
#endif
