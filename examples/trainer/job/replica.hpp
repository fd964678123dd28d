#pragma once

#include <memory>
#include <type_traits>

#include "lockstep/lockstep.hpp"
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

/// Calls `use` with the type of the optimizer that --optimizer names, and with its options.
template <class Use>
auto with_optimizer(const Settings& settings, const Use& use) {
  const double lr = settings.lr;
  const double decay = settings.weight_decay;
  if (settings.optimizer == "sgd") {
    return use(std::type_identity<SGD>{},
               SGD::Options{.lr = lr, .momentum = settings.momentum, .weight_decay = decay});
  }
  if (settings.optimizer == "adafactor") {
    return use(std::type_identity<Adafactor>{},
               Adafactor::Options{.lr = lr, .weight_decay = decay});
  }
  const AdamW::Options adam{
      .lr = lr, .beta1 = settings.beta1, .beta2 = settings.beta2, .weight_decay = decay};
  return settings.optimizer == "adamw8" ? use(std::type_identity<AdamW8>{}, adam)
                                        : use(std::type_identity<AdamW>{}, adam);
}

ShardOptions shard_options(const Settings& settings);

}  // namespace lockstep::trainer
