#pragma once

// Fitting a run into a budget of memory, by the choices that cost the least time.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <vector>

namespace lockstep {

/// The settings of a run that trade time for memory.
struct MemoryChoices {
  int stage = 0;
  bool recompute = false;
  std::size_t micro_batch = 1;
  bool offload = false;          ///< To a disk, which tmpfs is not.
  std::size_t thread_ranks = 1;  ///< The ranks in one process.

  bool operator==(const MemoryChoices&) const = default;
};

/// `given` at each stage, and then with recomputation, a micro-batch of one sample, offloading and
/// one rank to a process. Each of those costs more time than all before it, so the list is in order
/// of speed.
inline std::vector<MemoryChoices> ways_to_save_memory(const MemoryChoices& given) {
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

/// The ways that change only the stage and recomputation, and so no bit of the result.
inline std::vector<MemoryChoices> stages_to_try(const MemoryChoices& given) {
  std::vector<MemoryChoices> ways = ways_to_save_memory(given);
  ways.resize(given.recompute ? 4 : 8);
  return ways;
}

}  // namespace detail

struct Fit {
  MemoryChoices choices{};
  std::size_t peak = std::numeric_limits<std::size_t>::max();
  bool fits = false;
};

/// The first of `ways` whose peak is within `budget`. If there is none, the one that comes nearest,
/// or the last if even that needs twice the budget, since the others are then not worth planning.
inline Fit first_fit(const std::vector<MemoryChoices>& ways, std::size_t budget,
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
