#pragma once

// Islands, for ranks that a slow link joins.
//
// The recipe fixes the number N of islands, and micro-batch m belongs to island m % N. The ranks
// form teams, each of which shards one copy of the model and runs whole islands, one after the
// other. Teams meet only to add up one message from each island, in island order. So neither the
// number of teams nor the team that runs an island changes a bit.
//
// This class runs a team's islands, and deals them by the teams' speeds. What a message holds is up
// to gradient_islands.hpp, or for DiLoCo to parallel/detail/outer_loop.hpp.

#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/shard_state.hpp"
#include "lockstep/dist/islands/ordered_sum.hpp"
#include "lockstep/dist/islands/store.hpp"

namespace lockstep::detail {

class Islands : public IslandHooks {
 public:
  explicit Islands(ShardState& model);

  LOCKSTEP_INLINE void run(const Models& models, const std::vector<MicroBatch>& parts,
                           bool training, RunRounds run_rounds) final;
  std::vector<IslandArray> arrays(const Parameter& parameter) const final {
    return store_.arrays(parameter);
  }
  LOCKSTEP_INLINE void count(MemoryBytes& total) const final;

  const Deal& deal() const { return store_.deal(); }
  /// Every rank must call it, between steps.
  void redeal(const Deal& deal);

 protected:
  /// Before and after the rounds of this team's island in `wave`.
  virtual void begin_island(std::size_t /*wave*/) {}
  virtual void end_island(std::size_t wave, const Share& share) = 0;
  /// In place of `end_island`, if the rounds throw.
  virtual void abandon_island() {}

  bool compresses() const { return model_.policy().options.compress; }
  std::size_t quota() const { return deal().quotas()[teams_.rank()]; }
  std::size_t island_in(std::size_t wave) const { return deal().islands_of(teams_.rank())[wave]; }

  /// Makes each island's residual for this rank's `span`. `counted` is as in `IslandArray`.
  void add_residuals(const ParameterSpan& span, bool counted);
  /// Adds `values` to the residual of this team's island in `wave`, and returns where that is.
  Address add_to_residual(std::size_t wave, const ParameterSpan& span, Address values);

  /// A copy of `message`, which lasts until the next for the same `wave`.
  IslandMessage stash(std::size_t wave, const ParameterSpans& spans, const IslandMessage& message);

  ShardState& model_;
  Group& teams_;
  IslandStore store_;
  OrderedSum sum_;
  bool in_step_ = false;  // From `run` on, as opposed to a `backward` that the user calls.

 private:
  struct Stash {
    Buffer entries;
    std::size_t size = 0;
  };

  Buffer residual(std::size_t island, const ParameterSpan& span, bool counted);

  /// Forgets a step whose rounds threw, so that another can follow.
  void abandon_step();

  /// Those of the models that have anything to train.
  LightVector<Islands*> taking_part(const Models& models);

  /// Micro-batch m goes to data-parallel rank m % W, as without islands.
  Share share_to_evaluate(std::size_t micro_batches) const;

  /// Gives faster teams more islands, as far as their `spare_memory` allows.
  void balance();

  LightVector<Stash> stashes_;

  // This team's work since the speeds were last compared. The first step is left out, since it
  // also allocates. Each comparison waits twice as long as the last, so that islands seldom move.
  std::size_t steps_ = 0;
  double seconds_ = 0;
  std::size_t passes_ = 0;
  std::size_t next_comparison_ = 3;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/islands/islands.ipp"
#endif
