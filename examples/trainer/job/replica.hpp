#pragma once

#include <memory>
#include <optional>

#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/dist/tensor_parallel.hpp"
#include "trainer/job/job.hpp"
#include "trainer/job/layout.hpp"
#include "trainer/job/options.hpp"

namespace lockstep::trainer {

/// One rank's model, sharded as the flags say.
struct Replica {
  Replica(const Job& job, Ranks ranks, Weights weights)
      : model(build_model(job.model, job.settings, weights)) {
    const Settings& settings = job.settings;
    const auto shard_over = [&](const auto& group) {
      if (job.trainable > 0) {
        optimizer = make_optimizer(settings.stage, *model, group, optimizer_options(settings),
                                   shard_options(settings));
      } else {
        sharded.emplace(*model, group,
                        Sharding{.stage = settings.stage, .options = shard_options(settings)});
      }
    };
    if (settings.pipeline == 1 && slices_of(settings) == 1 && settings.shard_size == 0) {
      shard_over(ranks);
      return;
    }
    Mesh mesh(ranks, mesh_shape(settings));
    model->split(tensor_parallel(mesh.tensor, slices_of(settings)));
    shard_over(mesh);
  }

  std::unique_ptr<LanguageModel> model;
  // One of these keeps the model sharded. An optimizer that shards it can cut the shards to suit
  // its own state.
  std::unique_ptr<Optimizer> optimizer;
  std::optional<ShardedModel> sharded;
};

}  // namespace lockstep::trainer
