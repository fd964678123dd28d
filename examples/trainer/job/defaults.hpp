#pragma once

// The defaults that depend on the model, the data or other options. None may depend on the world
// size, or the bits would.

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "lockstep/train/inference.hpp"
#include "lockstep/train/model_source.hpp"
#include "trainer/job/job_options.hpp"

namespace lockstep::trainer {

inline bool is_adam(const JobOptions& options) {
  return options.optimizer == OptimizerKind::adamw || options.optimizer == OptimizerKind::adamw8;
}

inline bool has_preset(const ModelSource& model, const char* name) {
  return model.folder.empty() && model.name == name;
}

/// A step has a part for each of up to four ranks, unless a part would be so short that reading the
/// weights takes much of its time. A very small step is quick either way.
inline std::size_t default_parts(std::size_t tokens) {
  constexpr std::size_t least_tokens_a_pass = 384;
  return tokens < 256 ? 4 : std::clamp<std::size_t>(tokens / least_tokens_a_pass, 1, 4);
}

/// For documents. `context` and `batch` are what the kind of job would like.
inline void default_batch(JobOptions& options, const ModelSource& model, std::size_t context,
                          std::size_t batch) {
  constexpr std::size_t most_tokens_a_pass = 4096;
  if (options.context == 0) {
    options.context = std::min(context, model.positions());
  }
  if (options.batch == 0) {
    options.batch = batch;
  }
  if (options.micro_batch == 0) {
    const std::size_t parts = default_parts(options.batch * options.context);
    options.micro_batch = std::clamp<std::size_t>(most_tokens_a_pass / options.context, 1,
                                                  ceil_div(options.batch, parts));
  }
  options.micro_batch = std::min(options.micro_batch, options.batch);
}

inline void default_training_batch(JobOptions& options, const ModelSource& model) {
  const bool small = has_preset(model, "small");
  default_batch(options, model, small || !model.folder.empty() ? 256 : 64,
                has_preset(model, "tiny") ? 12
                : small                   ? 8
                                          : 4);
}

inline constexpr std::size_t evaluation_batch = 16;

inline void default_evaluation_batch(JobOptions& options, const ModelSource& model) {
  constexpr std::size_t tokens_a_pass = 1024;
  const bool given = options.micro_batch != 0;
  default_batch(options, model, tokens_a_pass, evaluation_batch);
  if (!given) {
    options.micro_batch = std::min(options.micro_batch, ceil_div(tokens_a_pass, options.context));
  }
}

/// The most tokens of a conversation that the model reads.
inline std::size_t conversation_context(const JobOptions& options, const ModelSource& model) {
  return options.context != 0 ? options.context : std::min<std::size_t>(model.positions(), 2048);
}

/// Conversations are often short, and one long row is quicker than several short ones.
inline void default_conversations(JobOptions& options, const ModelSource& model,
                                  std::size_t batch) {
  options.context = conversation_context(options, model);
  options.batch = options.batch != 0 ? options.batch : batch;
  options.micro_batch =
      std::min(options.micro_batch != 0 ? options.micro_batch : options.batch, options.batch);
}

/// Turns epochs into steps.
inline void default_length(JobOptions& options, const Batches& data, bool conversations) {
  constexpr double most_steps = 1e12;
  if (options.epochs || (conversations && options.steps == 0)) {
    // The small step down keeps 1.1 epochs of 10 steps at 11, though the product is just over.
    const double steps =
        std::ceil(options.epochs.value_or(3) * data.steps_per_epoch() * (1 - 0x1p-50));
    if (steps > most_steps) {
      refuse_call("--epochs makes a run of more than ", most_steps, " steps");
    }
    options.steps = std::max<std::size_t>(static_cast<std::size_t>(steps), 1);
  } else if (options.steps == 0) {
    options.steps = 500;
  }
}

inline double default_rate(const JobOptions& options, const ModelSource& model,
                           bool conversations) {
  const bool fine_tuning = !model.weights.empty();
  if (!is_adam(options)) {
    return fine_tuning ? 1e-3 : options.optimizer == OptimizerKind::sgd ? 0.1 : 1e-2;
  }
  if (!fine_tuning) {
    return has_preset(model, "tiny") || has_preset(model, "small") ? 1e-3 : 3e-4;
  }
  // A run on conversations often has only some tens of steps.
  return options.lora ? 2e-4 : conversations ? 1e-4 : 5e-5;
}

inline void default_optimizer(JobOptions& options, const ModelSource& model, bool conversations) {
  const bool cosine = options.schedule == ScheduleKind::cosine;
  options.lr = options.lr.value_or(default_rate(options, model, conversations));
  options.min_lr = options.min_lr.value_or(*options.lr / 10);
  options.warmup =
      options.warmup.value_or(cosine ? std::min<std::size_t>(options.steps / 10, 100) : 0);
  options.weight_decay = options.weight_decay.value_or(is_adam(options) ? 0.01 : 0);
}

/// A held-out batch costs about a third of a step, so by default validation adds about a ninth.
inline void default_validation(JobOptions& options, const Batches& held_out) {
  if (options.eval_every == 0) {
    options.eval_batches = options.eval_batches.value_or(16);
    options.eval_every = std::max(ceil_div(options.steps, 10),
                                  3 * held_out_batches(held_out, *options.eval_batches));
  }
}

}  // namespace lockstep::trainer
