#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <utility>

#include "lockstep/core/context.hpp"
#include "lockstep/train/ranks.hpp"

namespace lockstep::detail {

/// The time and the traffic of one rank's steps. Every rank must make the same calls.
class StepClock {
 public:
  using Clock = Timeline::Clock;

  explicit StepClock(const Ranks& ranks) : ranks_(ranks) { restart(); }

  /// Call it after validating or saving, which are not part of a step.
  void restart() {
    sent_before_ = settled_bytes_sent();
    start_ = Clock::now();
  }

  /// Returns the milliseconds since the last step ended, so nothing between two goes uncounted.
  double end_step(std::size_t number, bool skipped) {
    // Counting takes a barrier, so only the first two whole steps pay for it.
    if (steps_counted_ < 2) {
      const std::size_t sent = settled_bytes_sent();
      sent_a_step_ = skipped && steps_counted_ > 0 ? sent_a_step_ : sent - sent_before_;
      steps_counted_ += skipped ? 0 : 1;
      sent_before_ = sent;
    }
    const Clock::time_point start = std::exchange(start_, Clock::now());
    if (const auto& timeline = context().timeline) {
      timeline->add(
          {"step " + std::to_string(number), Activity::compute, Lane::main, start, start_ - start},
          {});
    }
    return std::chrono::duration<double, std::milli>(start_ - start).count();
  }

  std::size_t sent_a_step() const { return sent_a_step_; }

 private:
  /// Waits at a barrier first, so that sends in flight are counted.
  std::size_t settled_bytes_sent() {
    ranks_.barrier();
    return ranks_.bytes_sent();
  }

  Ranks ranks_;
  Clock::time_point start_;
  std::size_t steps_counted_ = 0;
  std::size_t sent_before_ = 0;
  std::size_t sent_a_step_ = 0;
};

}  // namespace lockstep::detail
