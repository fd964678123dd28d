#pragma once

#include <memory>
#include <vector>

#include "job.hpp"
#include "lockstep/optim/optimizer.hpp"
#include "lockstep/plan/plan.hpp"
#include "ranks.hpp"

namespace lockstep::trainer {

/// One rank's model and optimizer, sharded as the flags say.
struct Replica {
  Replica(const Job& its_job, Ranks& its_ranks, Weights weights);

  bool is_first() const { return ranks.rank() == 0; }

  const Job& job;
  Ranks& ranks;
  std::unique_ptr<LanguageModel> model;
  std::unique_ptr<Optimizer> optimizer;
};

/// What each rank's `Replica` would hold and send.
std::vector<RankPlan> plan_replicas(const ModelSource& source, const Settings& settings);

}  // namespace lockstep::trainer
