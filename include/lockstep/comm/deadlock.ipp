#pragma once

#include <algorithm>

#include "lockstep/comm/deadlock.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string Wait::describe(std::size_t peer) const {
  const std::optional<std::string> other = unreceived ? unreceived() : std::nullopt;
  return concat(describe_deed(rank, call), " and waits for rank ", peer,
                other ? " (a message of another group or rank is waiting: " + *other + ")" : "");
}

LOCKSTEP_INLINE bool CycleTimer::due() {
  if (WaitClock::now() < next_) {
    return false;
  }
  interval_ = std::min<WaitClock::duration>(2 * interval_, std::chrono::seconds(2));
  next_ = WaitClock::now() + interval_;
  return true;
}

LOCKSTEP_INLINE std::string describe_deadlock(std::string_view chain) {
  return concat("deadlock: ", chain,
                ". Each receive needs a send, and ranks must make the calls that they share in "
                "the same order.");
}

}  // namespace lockstep::detail
