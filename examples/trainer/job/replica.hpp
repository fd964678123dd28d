#pragma once

#include <memory>

#include "trainer/job/job.hpp"
#include "trainer/job/options.hpp"

namespace lockstep::trainer {

/// One rank's model and optimizer, sharded as the flags say.
struct Replica {
  Replica(const Job& job, const Ranks& ranks, Weights weights)
      : model(build_model(job.model, job.settings, weights)),
        optimizer(make_optimizer(job.settings.stage, *model, ranks, optimizer_options(job.settings),
                                 shard_options(job.settings))) {}

  std::unique_ptr<LanguageModel> model;
  std::unique_ptr<Optimizer> optimizer;
};

}  // namespace lockstep::trainer
