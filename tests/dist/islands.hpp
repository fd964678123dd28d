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

/// Solves a problem of two islands on one rank. Before each step, another one fails in the middle
/// of the second island.
inline Numbers solve_with_throws(const Problem& problem, const Method& how,
                                 const ShardOptions& sharding) {
  return results_of(1, [&](TestComm& comm) {
    manual_seed(0);
    const auto model = problem.model();
    return solve(problem, *model, *how.sharded(3, *model, comm, sharding), [&](std::size_t) {
      const auto loss = [&](const MicroBatch& part) {
        return part.begin == problem.parts[3].begin ? throw Error("no data")
                                                    : problem.loss(*model, 9, part);
      };
      CHECK_THROWS_WITH(accumulate(*model, problem.parts, loss), "no data");
    });
  })[0];
}

}  // namespace lockstep::testing
