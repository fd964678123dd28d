#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/job/job.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"
#include "lockstep/report/progress.hpp"
#include "lockstep/train/inference.hpp"
#include "lockstep/train/stop_signals.hpp"

namespace lockstep {

/// One rank's model, split and sharded as the job says. Every rank must make one.
class Replica {
 public:
  /// Without `read_weights` they are new, as before a resume.
  Replica(const Job& job, Ranks ranks, bool read_weights = true)
      : model_(detail::build_model(job.model, job.options, read_weights)) {
    const JobOptions& options = job.options;
    if (ranks.group().size() != options.world) {
      detail::refuse_options("JobOptions::world is ", options.world, ", but there are ",
                             ranks.group().size(), " ranks");
    }
    if (options.zero == JobOptions::auto_zero) {
      detail::refuse_options("the ZeRO stage has not been chosen yet. Call fit_into first");
    }
    const ShardOptions sharding = detail::shard_options(options);
    const auto shard_over = [&](const auto& group) {
      if (job.trainable > 0) {
        optimizer_ = make_optimizer(options.zero, *model_, group,
                                    detail::optimizer_options(options), sharding);
      } else {
        sharded_.emplace(*model_, group, Sharding{.stage = options.zero, .options = sharding});
      }
    };
    if (options.pipeline == 1 && options.slice_count() == 1 && options.shard_size == 0) {
      shard_over(ranks);
      return;
    }
    Mesh mesh(ranks, detail::mesh_shape(options));
    model_->split(tensor_parallel(mesh.tensor, options.slice_count()));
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

namespace detail {

/// For one `held_out_loss` that a signal stops, and whose progress the first rank draws. If the
/// options are used again, they draw nothing.
inline HeldOutOptions watched(const Job& job, const Ranks& ranks, std::size_t most_batches = 0) {
  HeldOutOptions options{.most_batches = most_batches, .should_stop = stop_requested};
  if (ranks.rank() == 0 && job.options.on_note) {
    auto progress = std::make_shared<std::optional<Progress>>(
        std::in_place, "held-out batch", 0,
        held_out_batches(batches_of(job.validation), most_batches));
    options.on_batch = [progress](std::size_t done, std::size_t total, const HeldOutLoss& so_far) {
      if (std::optional<Progress>& shown = *progress) {
        shown->show(done, so_far.tokens, so_far.loss);
      }
      if (done == total) {
        progress->reset();
      }
    };
  }
  return options;
}

}  // namespace detail

/// The loss over all the job's held-out data, with its progress shown. Every rank must call it.
/// Returns nothing if a signal stopped it.
inline std::optional<HeldOutLoss> evaluate_job(const Job& job, LanguageModel& model,
                                               const Ranks& ranks) {
  return held_out_loss(model, ranks, detail::batches_of(job.validation),
                       detail::watched(job, ranks));
}

}  // namespace lockstep
