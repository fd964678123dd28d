#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/plan/fit.hpp"

namespace lockstep {

LOCKSTEP_INLINE std::vector<MemoryChoices> ways_to_save_memory(const MemoryChoices& given) {
  std::vector<MemoryChoices> ways;
  for (unsigned savings = 0; savings < 16; ++savings) {
    for (int stage = 0; stage <= 3; ++stage) {
      const MemoryChoices way{.stage = stage,
                              .recompute = given.recompute || (savings & 1U) != 0,
                              .micro_batch = (savings & 2U) != 0 ? 1 : given.micro_batch,
                              .offload = given.offload || (savings & 4U) != 0,
                              .thread_ranks = (savings & 8U) != 0 ? 1 : given.thread_ranks};
      if (std::find(ways.begin(), ways.end(), way) == ways.end()) {
        ways.push_back(way);
      }
    }
  }
  return ways;
}

namespace detail {

LOCKSTEP_INLINE std::vector<MemoryChoices> stages_to_try(const MemoryChoices& given) {
  std::vector<MemoryChoices> ways = ways_to_save_memory(given);
  ways.resize(given.recompute ? 4 : 8);
  return ways;
}

}  // namespace detail

LOCKSTEP_INLINE Fit first_fit(const std::vector<MemoryChoices>& ways, std::size_t budget,
                              const std::function<std::size_t(const MemoryChoices&)>& peak_of) {
  Fit nearest;
  for (const MemoryChoices& way : ways) {
    if (const std::size_t peak = peak_of(way); peak < nearest.peak) {
      nearest = {way, peak, peak <= budget};
    }
    if (nearest.fits) {
      break;
    }
    if (&way == &ways.front()) {
      if (const std::size_t utmost = peak_of(ways.back()); utmost / 2 > budget) {
        return utmost < nearest.peak ? Fit{ways.back(), utmost, false} : nearest;
      }
    }
  }
  return nearest;
}

}  // namespace lockstep
