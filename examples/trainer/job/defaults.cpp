#include "trainer/job/defaults.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "lockstep/train/validation.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

bool is_adam(const Settings& settings) {
  return settings.optimizer.kind == OptimizerKind::adamw ||
         settings.optimizer.kind == OptimizerKind::adamw8;
}

namespace {

bool has_preset(const ModelSource& model, const char* name) {
  return model.folder.empty() && model.name == name;
}

/// A step has four micro-batches, so that four ranks can share it. Small steps use fewer, so that
/// each has about 384 tokens and reading the weights does not dominate. Steps under 256 tokens are
/// quick anyway, and keep four.
std::size_t default_parts(std::size_t tokens) {
  constexpr std::size_t least_tokens_a_pass = 384;
  return tokens < 256 ? 4 : std::clamp<std::size_t>(tokens / least_tokens_a_pass, 1, 4);
}

/// The largest micro-batch, up to `most`, that gives so many islands or hosts equally many; or
/// failing that, at least one each.
std::size_t shared_micro_batch(std::size_t batch, std::size_t sharers, std::size_t most) {
  sharers = std::max<std::size_t>(sharers, 1);
  most = std::clamp<std::size_t>(batch / sharers, 1, most);
  for (std::size_t size = most; 2 * size >= most; --size) {
    if (ceil_div(batch, size) % sharers == 0) {
      return size;
    }
  }
  return most;
}

/// For documents. `context` and `batch` are what the kind of job would like.
void default_batch(Settings& settings, const ModelSource& model, std::size_t context,
                   std::size_t batch) {
  WindowOptions& batching = settings.batching;
  constexpr std::size_t most_tokens_a_pass = 4096;
  if (batching.context == 0) {
    batching.context = std::min({context, model.positions(), settings.objective.teacher_positions});
  }
  if (batching.batch == 0) {
    batching.batch = batch;
  }
  if (batching.micro_batch == 0) {
    const std::size_t parts = default_parts(batching.batch * batching.context);
    batching.micro_batch =
        shared_micro_batch(batching.batch, settings.sharding.islands,
                           std::clamp<std::size_t>(most_tokens_a_pass / batching.context, 1,
                                                   ceil_div(batching.batch, parts)));
  }
  batching.micro_batch = std::min(batching.micro_batch, batching.batch);
}

}  // namespace

void default_training_batch(Settings& settings, const ModelSource& model) {
  const bool small = has_preset(model, "small");
  default_batch(settings, model, small || !model.folder.empty() ? 256 : 64,
                has_preset(model, "tiny") ? 12
                : small                   ? 8
                                          : 4);
}

void default_evaluation_batch(Settings& settings, const ModelSource& model) {
  constexpr std::size_t tokens_a_pass = 1024;
  const bool given = settings.batching.micro_batch != 0;
  default_batch(settings, model, tokens_a_pass, evaluation_batch);
  if (!given) {
    settings.batching.micro_batch =
        std::min(settings.batching.micro_batch, ceil_div(tokens_a_pass, settings.batching.context));
  }
}

std::size_t conversation_context(const Settings& settings, const ModelSource& model) {
  return settings.batching.context != 0
             ? settings.batching.context
             : std::min<std::size_t>(
                   {model.positions(), settings.objective.teacher_positions, 2048});
}

void default_conversations(Settings& settings, const ModelSource& model, std::size_t batch) {
  WindowOptions& batching = settings.batching;
  batching.context = conversation_context(settings, model);
  batching.batch = batching.batch != 0 ? batching.batch : batch;
  batching.micro_batch =
      std::min(batching.micro_batch != 0
                   ? batching.micro_batch
                   : shared_micro_batch(batching.batch, settings.sharding.islands, batching.batch),
               batching.batch);
}

void share_among_hosts(Settings& settings) {
  const std::size_t batch = settings.batching.batch;
  std::size_t& micro_batch = settings.batching.micro_batch;
  const std::size_t wanted = std::min(settings.machine.host_replicas, batch);
  if (settings.gave("micro-batch") || ceil_div(batch, micro_batch) >= wanted) {
    return;
  }
  const std::size_t usual =
      std::exchange(micro_batch, shared_micro_batch(batch, wanted, micro_batch));
  settings.given["micro-batch"] = {std::to_string(micro_batch)};
  note("--micro-batch is ", micro_batch, " in place of ", usual, ", so that every host has work. ",
       "For the same weights without --hosts, give that too");
}

void default_length(Settings& settings, const Batches& data, bool conversations) {
  constexpr double most_steps = 1e12;
  if (settings.epochs || (conversations && settings.loop.steps == 0)) {
    // The small step down keeps 1.1 epochs of 10 steps at 11, though the product is just over.
    const double steps =
        std::ceil(settings.epochs.value_or(3) * data.steps_per_epoch() * (1 - 0x1p-50));
    if (steps > most_steps) {
      refuse_call("--epochs makes a run of more than ", most_steps, " steps");
    }
    settings.loop.steps = std::max<std::size_t>(static_cast<std::size_t>(steps), 1);
  } else if (settings.loop.steps == 0) {
    settings.loop.steps = 500;
  }
}

namespace {

/// These are validation losses with rank 16, after 96 steps on Banking77's intents as
/// conversations, and after 40 on Shakespeare:
///
///                                  2e-4    1e-3    2e-3
///     SmolLM2-135M, intents        0.727   0.168   0.161
///     SmolLM2-360M, intents        0.378   0.145   0.119
///     SmolLM2-135M, Shakespeare    3.742   3.608   3.613
///     SmolLM2-360M, Shakespeare    3.374   3.269   3.275
///
/// A step changes a layer more if it is wider, or if alpha is above those runs' 32. Neither was
/// tried, so the rate then falls in proportion, as far as the 2e-4 that is usual for large models.
double adapter_rate(const ModelSizes& sizes, const AdapterOptions& adapters) {
  const double factor = std::min(1024 / static_cast<double>(sizes.width), 1.0) *
                        std::min(32 / adapters.alpha_or_default(), 1.0);
  return std::round(100 * std::max(factor, 0.2)) / 1e5;
}

double default_rate(const Job& job) {
  const Settings& settings = job.settings;
  const ModelSource& model = job.model;
  const bool fine_tuning = !model.weights.empty();
  if (!is_adam(settings)) {
    return fine_tuning ? 1e-3 : settings.optimizer.kind == OptimizerKind::sgd ? 0.1 : 1e-2;
  }
  if (!fine_tuning) {
    return has_preset(model, "tiny") || has_preset(model, "small") ? 1e-3 : 3e-4;
  }
  // Nothing holds DPO or GRPO to the data's text, so they need smaller steps. With adapters, 89
  // steps of DPO towards one-sentence answers gave 5% of those at 1e-5, 75% at 2e-5, and nonsense
  // at 1e-4.
  const bool prefers = job.objective() == Objective::preferences;
  if (settings.adapts()) {
    const double divisor = prefers ? 50 : job.prompts ? 10 : 1;
    return adapter_rate(sizes_of(model.config), settings.adapters) / divisor;
  }
  if (prefers || job.prompts) {
    return 1e-6;  // As in TRL.
  }
  return job.packs() ? 1e-4 : 5e-5;  // A run on conversations often has only some tens of steps.
}

}  // namespace

void default_optimizer(Job& job) {
  Settings& settings = job.settings;
  Schedule& schedule = settings.schedule;
  schedule.steps = settings.decay == "cosine" ? settings.loop.steps : 0;
  if (!settings.gave("lr")) {
    schedule.lr = default_rate(job);
  }
  if (!settings.gave("min-lr")) {
    schedule.min_lr = schedule.lr / 10;
  }
  if (!settings.gave("warmup")) {
    schedule.warmup = std::min<std::size_t>(schedule.steps / 10, 100);
  }
  if (!settings.gave("weight-decay") && is_adam(settings)) {
    settings.optimizer.weight_decay = 0.01;
  }
  settings.optimizer.lr = schedule.lr;
}

void default_validation(Job& job) {
  Settings& settings = job.settings;
  TrainOptions& loop = settings.loop;
  if (loop.eval_every == 0) {
    // A score before training is to be compared with the last, which is of all the records.
    const bool is_scored =
        job.classifies() || (job.packs() && job.objective() != Objective::likelihood);
    if (!settings.gave("eval-batches") && !is_scored) {
      loop.eval_batches = 16;
    }
    loop.eval_every = std::max(ceil_div(loop.steps, 10),
                               3 * held_out_batches(*job.validation, loop.eval_batches));
  }
  // Under DiLoCo the model changes only at outer steps.
  loop.eval_every = round_up(loop.eval_every, settings.sync_every);
}

}  // namespace lockstep::trainer
