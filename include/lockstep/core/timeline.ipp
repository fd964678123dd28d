#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/core/timeline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void Timeline::add(Event event, Clock::duration own) {
  const std::lock_guard lock(mutex_);
  if (event.lane == Lane::main) {
    seconds_.at(static_cast<std::size_t>(event.activity)) +=
        std::chrono::duration<double>(own).count();
  }
  if (events_.size() < event_limit_) {
    pool_events_ += event.lane == Lane::pool ? 1 : 0;
    events_.push_back(std::move(event));
  }
}

LOCKSTEP_INLINE bool Timeline::keeps_pool_events() const {
  const std::lock_guard lock(mutex_);
  return 2 * pool_events_ < event_limit_;
}

LOCKSTEP_INLINE std::array<double, 4> Timeline::seconds() const {
  const std::lock_guard lock(mutex_);
  return seconds_;
}

LOCKSTEP_INLINE std::vector<Timeline::Event> Timeline::events() const {
  const std::lock_guard lock(mutex_);
  return {events_.begin(), events_.end()};
}

}  // namespace lockstep::detail
