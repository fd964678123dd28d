#pragma once

// Fitting a run into a budget of memory, by the choices that cost the least time.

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
std::vector<MemoryChoices> ways_to_save_memory(const MemoryChoices& given);

namespace detail {

/// The ways that change only the stage and recomputation, and so no bit of the result.
std::vector<MemoryChoices> stages_to_try(const MemoryChoices& given);

}  // namespace detail

struct Fit {
  MemoryChoices choices{};
  std::size_t peak = std::numeric_limits<std::size_t>::max();
  bool fits = false;
};

/// The first of `ways` whose peak is within `budget`. If there is none, the one that comes nearest,
/// or the last if even that needs twice the budget, since the others are then not worth planning.
Fit first_fit(const std::vector<MemoryChoices>& ways, std::size_t budget,
              const std::function<std::size_t(const MemoryChoices&)>& peak_of);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/plan/fit.ipp"
#endif
