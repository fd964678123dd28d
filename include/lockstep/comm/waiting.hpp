#pragma once

#include <algorithm>
#include <chrono>

#include "lockstep/core/cores.hpp"

namespace lockstep::detail {

/// Capped at thirty years, so that a deadline cannot overflow the clock.
inline WaitClock::duration wait_duration(double seconds) {
  return std::chrono::duration_cast<WaitClock::duration>(
      std::chrono::duration<double>(std::min(seconds, 1e9)));
}

}  // namespace lockstep::detail
