#pragma once

// A plan is a dry run of the real step, one rank at a time (dry_rank.hpp). This file chooses which
// ranks and rounds to run, since most of those in a large job only repeat the others.

#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/dist/zero.hpp"
#include "lockstep/plan/dry_rank.hpp"
#include "lockstep/plan/options.hpp"

namespace lockstep {
namespace detail {

class Planner {
 public:
  Planner(Module& model, const PlanOptions& options, MakeOptimizer make_optimizer);
  std::vector<RankPlan> ranks();

 private:
  struct TrialStep {
    std::size_t micro_batches = 0;
    bool trains = true;
  };

  static PlanOptions completed(const Module& model, PlanOptions options);

  /// The first step makes the optimizer's state, and the last is the one that is measured. Once a
  /// pipeline is full, further rounds change no peak. So the last step leaves them out, and two
  /// short steps before it show what one round sends.
  void choose_steps();

  std::size_t rank_of(std::size_t stage, std::size_t data, std::size_t tensor) const;

  /// Runs one of each kind of data-parallel rank. The first of a team always has a micro-batch,
  /// so it goes first, and the others follow its commands.
  void plan_data_ranks(std::size_t tensor);

  bool runs_all() const { return data_ * tensor_ <= options_.most_ranks; }

  /// For each data-parallel rank, the one that is run for it. That is the first with as many
  /// micro-batches and weights, or if that would make too many runs, the first that is less alike.
  std::vector<std::size_t> choose_twins() const;

  /// Runs the stages that have these places on the other two axes.
  std::vector<RankPlan> plan_pipeline(std::size_t data, std::size_t tensor);

  RankPlan take_steps(DryRank& rank) const;

  Module& model_;
  PlanOptions options_;
  MakeOptimizer make_optimizer_;
  std::size_t stages_;
  std::size_t data_;
  std::size_t tensor_;
  std::size_t islands_ = options_.sharding.no_sync ? data_ : options_.sharding.islands.value;
  std::size_t team_size_ = team_size(data_, options_.mesh, islands_);
  std::vector<TrialStep> steps_;
  std::size_t rounds_left_out_ = 0;

  // Of the tensor rank that is being planned.
  std::vector<Commands> commands_;                // By stage.
  std::vector<std::size_t> owned_;                // The weights of each data-parallel rank.
  std::vector<std::vector<RankPlan>> pipelines_;  // By data-parallel rank, and then by stage.
};

}  // namespace detail

/// What each rank will hold and send when `model` is trained by `accumulate` and `Opt`. The model
/// must not be sharded. It is left as it was.
template <class Opt>
std::vector<RankPlan> plan(Module& model, const PlanOptions& options,
                           const typename Opt::Options& optimizer = {}) {
  const auto make_optimizer = [&](const detail::MeshGroups& ranks) {
    if constexpr (requires { typename Opt::Outer; }) {
      return std::make_unique<Opt>(options.stage, model, ranks, optimizer, options.sharding,
                                   options.diloco);
    } else {
      return std::make_unique<ShardedOptimizer<Opt>>(options.stage, model, ranks, optimizer,
                                                     options.sharding);
    }
  };
  return detail::Planner(model, options, make_optimizer).ranks();
}

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/plan/plan.ipp"
#endif
