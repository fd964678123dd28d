#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"
#include "lockstep/train/inference.hpp"
#include "lockstep/train/stop_signals.hpp"
#include "trainer/job/job.hpp"
#include "trainer/report/progress.hpp"

namespace lockstep::trainer {

/// One rank's model, split and sharded as the job says. Every rank must make one.
class Replica {
 public:
  /// Without `read_weights` they are new, as before a resume.
  Replica(const Job& job, Ranks ranks, bool read_weights = true)
      : model_(job.build_model(read_weights)) {
    const Settings& settings = job.settings;
    const Layout& layout = settings.layout;
    const auto shard_over = [&](const auto& group) {
      if (job.trainable > 0) {
        optimizer_ =
            make_optimizer(layout.zero, *model_, group, settings.optimizer, settings.sharding);
      } else {
        sharded_.emplace(*model_, group,
                         Sharding{.stage = layout.zero, .options = settings.sharding});
      }
    };
    if (layout.pipeline == 1 && layout.slice_count() == 1 && layout.shard_size == 0) {
      shard_over(ranks);
      return;
    }
    Mesh mesh(ranks, layout.mesh());
    model_->split(tensor_parallel(mesh.tensor, layout.slice_count()));
    shard_over(mesh);
  }

  LanguageModel& model() const { return *model_; }

  /// Null if nothing is trained.
  Optimizer* optimizer() const { return optimizer_.get(); }

 private:
  std::unique_ptr<LanguageModel> model_;
  // One of these keeps the model sharded. An optimizer that shards it can cut the shards to suit
  // its own state.
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<ShardedModel> sharded_;
};

/// For one `held_out_loss` that a signal stops, and whose progress the first rank draws. If they
/// are used again, they draw nothing.
inline HeldOutOptions watched(const Job& job, const Ranks& ranks, std::size_t most_batches = 0) {
  HeldOutOptions watching{.most_batches = most_batches, .should_stop = stop_requested};
  if (ranks.rank() == 0) {
    auto progress = std::make_shared<std::optional<Progress>>(
        std::in_place, "held-out batch", 0, held_out_batches(*job.validation, most_batches));
    watching.on_batch = [progress](std::size_t done, std::size_t total, const HeldOutLoss& so_far) {
      if (std::optional<Progress>& shown = *progress) {
        shown->show(done, so_far.tokens, so_far.loss);
      }
      if (done == total) {
        progress->reset();
      }
    };
  }
  return watching;
}

/// The loss over all the job's held-out data, with its progress shown. Every rank must call it.
/// Returns nothing if a signal stopped it.
inline std::optional<HeldOutLoss> evaluate_job(const Job& job, LanguageModel& model,
                                               const Ranks& ranks) {
  return held_out_loss(model, ranks, *job.validation, watched(job, ranks));
}

}  // namespace lockstep::trainer
