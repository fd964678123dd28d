// The training loop. Every rank runs all of it, and nothing here depends on how many there are, on
// the ZeRO stage or on the backend: `accumulate` and the optimizer see to those.

#include "trainer/run/training.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "trainer/system/signals.hpp"

namespace lockstep::trainer {
namespace {

/// The loss of one micro-batch. Any rank can make any sample, so no data is sent.
Tensor micro_batch_loss(Replica& replica, const BatchSampler& sampler, std::size_t step,
                        const MicroBatch& part) {
  const Shape shape{part.size(), replica.job.settings.context};
  const Tensor inputs = Tensor::empty(shape, DType::int32);
  const Tensor targets = Tensor::empty(shape, DType::int32);
  sampler.fill(step, {part.begin, part.end}, inputs.mutable_values<std::int32_t>(),
               targets.mutable_values<std::int32_t>());
  return replica.model->loss(inputs, targets);
}

/// In 16 bits an overflow of the gradients is routine, and the optimizer skips that step.
void require_finite(const StepRecord& step, const Settings& settings) {
  const bool bad_loss = !std::isfinite(step.loss);
  if (bad_loss || (!std::isfinite(step.grad_norm) && !settings.mixed())) {
    fail(bad_loss ? "the loss" : "the gradient of the loss", " is not finite at step ", step.number,
         ", so the run has stopped. Try a lower --lr, or a longer --warmup");
  }
}

}  // namespace

Ending run_steps(Replica& replica, std::size_t done, Checkpoints& checkpoints, Journal& journal,
                 Meter& meter) {
  const Settings& settings = replica.job.settings;
  Optimizer& optimizer = *replica.optimizer;
  const BatchSampler sampler(replica.job.train, {.context = settings.context,
                                                 .batch = settings.batch,
                                                 .seed = settings.seed,
                                                 .shuffle = !settings.no_shuffle});
  const Schedule schedule{.lr = settings.lr,
                          .min_lr = settings.min_lr,
                          .warmup = settings.warmup,
                          .steps = settings.schedule == "cosine" ? settings.steps : 0};
  const std::vector<MicroBatch> micro_batches = split_batch(settings.batch, settings.micro_batch);
  const double clip = settings.clip > 0 ? settings.clip : std::numeric_limits<double>::infinity();

  Wishes wishes;
  while (done < settings.last_step() && !wishes.stop) {
    StepRecord step{.number = done + 1, .lr = schedule(done)};

    step.loss = accumulate(*replica.model, micro_batches, [&](const MicroBatch& part) {
      return micro_batch_loss(replica, sampler, done, part);
    });
    step.grad_norm = optimizer.clip_grad_norm(clip);
    require_finite(step, settings);
    // Asked here, where the ranks have just met. After the update it would wait for the new
    // weights, which can otherwise travel while the next step begins.
    wishes = any_rank(replica.ranks, {.stop = stop_requested(), .save = checkpoints.overdue()});
    optimizer.set_lr(step.lr);
    step.skipped = !optimizer.step();
    step.loss_scale = optimizer.loss_scale();
    ++done;

    step.ms = meter.end_step(step);
    journal.record(step);
    if (wishes.save || wishes.stop || checkpoints.due_after(done)) {
      journal.sync();  // The log must never be behind the checkpoint.
      checkpoints.save(done);
      meter.start_step();
    }
  }
  return {.step = done, .interrupted = wishes.stop};
}

}  // namespace lockstep::trainer
