#pragma once

// From the ranks' plans to what the system sees: a process's resident memory, and bytes on disk.

#include <cstddef>
#include <vector>

#include "lockstep/nn/adapters.hpp"
#include "lockstep/plan/plan.hpp"

namespace lockstep {

struct Forecast {
  std::vector<RankPlan> ranks;
  /// The peak of the one process, or under MPI of the largest, without its data and tokenizer.
  std::size_t resident = 0;
  std::size_t offloaded = 0;   ///< In the offload folder, by all ranks together.
  std::size_t weights = 0;     ///< Of the model, saved at full precision.
  std::size_t checkpoint = 0;  ///< Of one checkpoint.
  std::size_t saving = 0;      ///< What writing one adds to `resident`.
};

namespace detail {

/// Of the one process, or of the largest if they are `remote`, for a model of so many `tensors`.
std::size_t resident_bytes(const std::vector<RankPlan>& ranks, std::size_t tensors, bool remote);

Forecast forecast_from(std::vector<RankPlan> ranks, Module& model, const PlanOptions& options,
                       const Groups& rule, bool diloco);

}  // namespace detail

/// `plan`, with the memory of the whole process and the disk that the run needs.
template <class Opt>
Forecast forecast(Module& model, const PlanOptions& options,
                  const typename Opt::Options& optimizer = {}) {
  return detail::forecast_from(
      plan<Opt>(model, options, optimizer), model, options,
      detail::GroupsOf<typename Opt::Rule>(optimizer), requires { typename Opt::Outer; });
}

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/plan/forecast.ipp"
#endif
