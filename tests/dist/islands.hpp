#pragma once

#include <cstddef>
#include <vector>

#include "dist/problem.hpp"
#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/dist/islands/islands.hpp"

namespace lockstep::testing {

inline detail::Islands& islands_of(const Module& model) {
  return dynamic_cast<detail::Islands&>(
      *detail::shard_state_of(model.parameters().front())->islands());
}

/// Solves a problem of four islands on two ranks, which get other islands before each step.
inline Numbers solve_with_moves(const Problem& problem, const Method& how,
                                const ShardOptions& sharding) {
  const std::vector<std::vector<std::size_t>> deals{{1, 3}, {3, 1}, {2, 2}};
  return results_of(2, [&](TestComm& comm) {
    manual_seed(0);
    const auto model = problem.model();
    return solve(problem, *model, *how.sharded(2, *model, comm, sharding), [&](std::size_t step) {
      islands_of(*model).redeal(detail::Deal(deals[step % deals.size()]));
    });
  })[1];
}

}  // namespace lockstep::testing
