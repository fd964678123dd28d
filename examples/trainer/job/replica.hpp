#pragma once

#include <memory>
#include <vector>

#include "lockstep/optim/optimizer.hpp"
#include "lockstep/plan/plan.hpp"
#include "trainer/job/job.hpp"
#include "trainer/system/ranks.hpp"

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

struct ReplicaPlans {
  std::vector<RankPlan> ranks;
  Footprint activations;
  std::size_t tensors = 0;      ///< The number of the model's parameters.
  std::size_t block_bytes = 0;  ///< Of a block's weights, while it runs.
};

/// What each rank's `Replica` would hold and send.
ReplicaPlans plan_replicas(const ModelSource& source, const Settings& settings);

}  // namespace lockstep::trainer
