#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/plan/forecast.hpp"

namespace lockstep::detail {

// What is resident but on no ledger, as measured on Linux. tests/trainer/check_plan compares the
// sum with real runs.
inline constexpr std::size_t program_bytes = std::size_t{10} << 20U;  // Code and libraries.
inline constexpr std::size_t mpi_bytes = std::size_t{11} << 20U;
inline constexpr std::size_t thread_bytes = std::size_t{128} << 10U;
inline constexpr std::size_t bytes_a_tensor = 3200;           // A rank's records of one parameter.
inline constexpr std::size_t manifest_bytes_an_array = 1500;  // While a checkpoint is written.
inline constexpr std::size_t rank_bytes_an_array = 480;       // Likewise, on each rank.

inline std::size_t rank_overhead(const RankPlan& rank, std::size_t tensors, std::size_t world) {
  const std::size_t in_arena = rank.at_peak.total() - rank.held.total();
  const std::size_t gaps = std::min(in_arena / 4, Arena::slack(in_arena));
  const std::size_t peers = world * (40 + 2 * tensors);  // Where their chunks are.
  return thread_bytes + tensors * bytes_a_tensor + peers + gaps;
}

LOCKSTEP_INLINE std::size_t resident_bytes(const std::vector<RankPlan>& ranks, std::size_t tensors,
                                           bool remote) {
  double resident = 0;  // A sum that whole numbers might not hold.
  for (const RankPlan& rank : ranks) {
    const auto bytes =
        static_cast<double>(rank.at_peak.total() + rank_overhead(rank, tensors, ranks.size()));
    resident = remote ? std::max(resident, bytes) : resident + bytes;
  }
  return static_cast<std::size_t>(std::min(resident, 0x1p62)) + program_bytes +
         (remote ? mpi_bytes : 0);
}

LOCKSTEP_INLINE Forecast forecast_from(std::vector<RankPlan> ranks, Module& model,
                                       const PlanOptions& options, const Groups& rule,
                                       bool diloco) {
  Forecast run{.ranks = std::move(ranks)};
  const std::vector<Parameter> parameters = model.parameters();
  const auto adapters = detail::adapter_setup(model);
  std::size_t arrays = 0;
  for (const Parameter& parameter : parameters) {
    if (!detail::is_frozen_base(adapters.get(), parameter)) {
      run.weights += parameter.numel() * size_of(parameter.dtype());
      const std::vector<Slot> slots = parameter.frozen()
                                          ? std::vector<Slot>{}
                                          : rule.slots(0, parameter.shape(), parameter.dtype());
      const std::size_t each_island =
          (diloco ? 2 + slots.size() : 0) + (options.sharding.compress ? 1 : 0);
      arrays += 1 + (diloco ? 1 : slots.size()) + options.sharding.islands * each_island;
      for (const Slot& slot : slots) {  // Under DiLoCo they are in the islands' state.
        run.checkpoint +=
            diloco ? 0 : entries_of(slot, {0, parameter.numel()}).size() * size_of(slot.dtype);
      }
    }
  }
  run.saving = arrays * (manifest_bytes_an_array +
                         (options.remote ? 1 : run.ranks.size()) * rank_bytes_an_array);
  run.checkpoint += run.weights;
  for (const RankPlan& rank : run.ranks) {
    run.offloaded += rank.offloaded;
    run.checkpoint += rank.island_state;
  }
  run.resident = resident_bytes(run.ranks, parameters.size(), options.remote);
  return run;
}

}  // namespace lockstep::detail
