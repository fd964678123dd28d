#pragma once

#include <chrono>
#include <string>
#include <utility>

#include "lockstep/core/context.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/train/step_clock.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void StepClock::restart() {
  sent_before_ = settled_bytes_sent();
  start_ = Clock::now();
}

LOCKSTEP_INLINE double StepClock::end_step(std::size_t number, bool skipped) {
  // Counting takes a barrier, so if steps are alike only the first two whole ones pay for it.
  if (steps_counted_ < 2 || steps_differ_) {
    const std::size_t sent = settled_bytes_sent();
    if (!skipped || steps_counted_ == 0) {
      sent_ = (steps_differ_ ? sent_ : 0) + (sent - sent_before_);
    }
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

LOCKSTEP_INLINE std::size_t StepClock::settled_bytes_sent() {
  ranks_.barrier();
  return ranks_.bytes_sent();
}

}  // namespace lockstep::detail
