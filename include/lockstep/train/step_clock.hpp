#pragma once

#include <cstddef>

#include "lockstep/train/ranks.hpp"

namespace lockstep::detail {

/// The time and the traffic of one rank's steps. Every rank must make the same calls.
class StepClock {
 public:
  using Clock = Timeline::Clock;

  /// `steps_differ` says that only some steps send, so that the traffic is the mean of all.
  StepClock(const Ranks& ranks, bool steps_differ) : ranks_(ranks), steps_differ_(steps_differ) {
    restart();
  }

  /// Call it after validating or saving, which are not part of a step.
  void restart();

  /// Returns the milliseconds since the last step ended, so nothing between two goes uncounted.
  double end_step(std::size_t number, bool skipped);

  std::size_t sent_a_step() const {
    return steps_differ_ && steps_counted_ > 0 ? sent_ / steps_counted_ : sent_;
  }

 private:
  /// Waits at a barrier first, so that sends in flight are counted.
  std::size_t settled_bytes_sent();

  Ranks ranks_;
  bool steps_differ_;
  Clock::time_point start_;
  std::size_t steps_counted_ = 0;
  std::size_t sent_before_ = 0;
  std::size_t sent_ = 0;  // In all steps if they differ, and otherwise in one.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/step_clock.ipp"
#endif
