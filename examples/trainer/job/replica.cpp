#include "trainer/job/replica.hpp"

#include <utility>

#include "lockstep/parallel/expert_parallel.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"
#include "lockstep/train/classification.hpp"
#include "lockstep/train/stop_signals.hpp"
#include "trainer/report/progress.hpp"

namespace lockstep::trainer {

Replica::Replica(const Job& job, Ranks ranks, bool read_weights)
    : teacher_(job.build_teacher(true)), model_(job.build_model(read_weights)) {
  const Settings& settings = job.settings;
  const Layout& layout = settings.layout;
  divide_experts(*model_, settings.expert_ranks());
  const auto shard_over = [&](const auto& group) {
    if (job.trainable > 0) {
      optimizer_ =
          make_optimizer(layout.zero, *model_, group, settings.optimizer, settings.sharding);
    } else {
      sharded_.emplace(*model_, group,
                       Sharding{.stage = layout.zero, .options = settings.sharding});
    }
    if (teacher_) {
      sharded_teacher_.emplace(*teacher_, group,
                               Sharding{.stage = layout.zero, .options = settings.sharding});
    }
  };
  if (layout.pipeline == 1 && layout.slice_count() == 1 && layout.shard_size == 0) {
    shard_over(ranks);
    return;
  }
  Mesh mesh(ranks, layout.mesh());
  if (!job.classifies()) {
    model().split(tensor_parallel(mesh.tensor, layout.slice_count()));
  }
  shard_over(mesh);
}

MemoryBytes Replica::memory_bytes() const {
  MemoryBytes held = optimizer_->memory_bytes();
  held.params += sharded_teacher_ ? sharded_teacher_->memory_bytes().total() : 0;
  return held;
}

HeldOutOptions watched(const Job& job, const Ranks& ranks, std::size_t most_batches) {
  HeldOutOptions watching{.most_batches = most_batches, .should_stop = stop_requested};
  if (ranks.rank() == 0) {
    auto progress = std::make_shared<std::optional<Progress>>(
        std::in_place, "held-out batch", 0, held_out_batches(*job.validation, most_batches));
    const bool counts_tokens =
        !job.classifies() && (job.teacher || job.objective() == Objective::likelihood);
    const bool rewarded = job.objective() == Objective::reward;
    watching.on_batch = [=](std::size_t done, std::size_t total, const HeldOutLoss& so_far) {
      if (std::optional<Progress>& shown = *progress) {
        shown->show(done, counts_tokens ? so_far.tokens : 0,
                    rewarded ? std::nullopt : std::optional(so_far.loss));
      }
      if (done == total) {
        progress->reset();
      }
    };
  }
  return watching;
}

std::optional<HeldOutLoss> evaluate_job(const Job& job, const Task& held_out, Module& model,
                                        const Ranks& ranks) {
  if (job.classifies()) {
    const Classification task(job.data.held_out.examples, packing_options(job.settings, true),
                              /*keeps_confusions=*/true);
    return held_out_loss(model, ranks, task, watched(job, ranks));
  }
  return held_out_loss(model, ranks, held_out, watched(job, ranks));
}

}  // namespace lockstep::trainer
