#include "trainer/job/defaults.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "lockstep/train/inference.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

bool is_adam(const Settings& settings) {
  return settings.optimizer.starts_with("adamw");
}

double default_rate(const Settings& settings, const ModelSource& model) {
  const bool fine_tuning = !model.folder.empty() && !settings.from_scratch;
  if (is_adam(settings) && fine_tuning && settings.lora) {
    return 2e-4;
  }
  if (is_adam(settings) && fine_tuning && settings.conversations) {
    return 1e-4;  // Such a run often has only some tens of steps.
  }
  if (is_adam(settings)) {
    return fine_tuning ? 5e-5 : settings.model == "tiny" || settings.model == "small" ? 1e-3 : 3e-4;
  }
  return fine_tuning ? 1e-3 : settings.optimizer == "sgd" ? 0.1 : 1e-2;
}

/// A step has a part for each of up to four ranks, unless a part would be so short that reading the
/// weights takes much of its time. A very small step is quick either way.
std::size_t default_parts(std::size_t tokens) {
  constexpr std::size_t least_tokens_a_pass = 384;
  return tokens < 256 ? 4 : std::clamp<std::size_t>(tokens / least_tokens_a_pass, 1, 4);
}

}  // namespace

void check_training_flags(const Settings& settings) {
  if (settings.half_grads && !settings.mixed()) {
    refuse_call("--half-grads needs --precision bf16 or fp16, but it is ", settings.precision);
  }
  if (settings.gave("steps") && settings.gave("epochs")) {
    refuse_call("--steps and --epochs both say how long to train. Give one of them");
  }
  if (settings.gave("val") && settings.gave("val-fraction") && settings.val_fraction > 0) {
    refuse_call("--val and --val-fraction both say what to hold out. Give one of them");
  }
  if (settings.val_fraction == 0 &&
      (settings.gave("eval-every") || settings.gave("eval-batches"))) {
    note(
        "--val-fraction 0 turns validation off, so --eval-every and --eval-batches have no effect");
  }
  const auto unused_unless = [&](bool used, const char* flag, double value, double usual) {
    if (!used && value != usual) {
      note("--", flag, " has no effect on --optimizer ", settings.optimizer);
    }
  };
  const Settings usual;
  unused_unless(is_adam(settings), "beta1", settings.beta1, usual.beta1);
  unused_unless(is_adam(settings), "beta2", settings.beta2, usual.beta2);
  unused_unless(settings.optimizer == "sgd", "momentum", settings.momentum, usual.momentum);
}

void default_batch(Settings& settings, const ModelSource& model, std::size_t context,
                   std::size_t batch) {
  constexpr std::size_t most_tokens_a_pass = 4096;
  if (!settings.gave("context")) {
    settings.context = std::min(context, model.positions());
  }
  if (settings.context > model.positions()) {
    refuse_call("--context is ", settings.context, ", but the model in ", model.folder.string(),
                " has only ", model.positions(), " positions");
  }
  if (!settings.gave("batch")) {
    settings.batch = batch;
  }
  if (!settings.gave("micro-batch")) {
    const std::size_t parts = default_parts(settings.batch * settings.context);
    settings.micro_batch = std::clamp<std::size_t>(most_tokens_a_pass / settings.context, 1,
                                                   ceil_div(settings.batch, parts));
  }
  settings.micro_batch = std::min(settings.micro_batch, settings.batch);
}

std::size_t conversation_context(const Settings& settings, const ModelSource& model) {
  return settings.gave("context") ? settings.context
                                  : std::min<std::size_t>(model.positions(), 2048);
}

// Conversations are often short, and one long row is quicker than several short ones.
void default_conversations(Settings& settings, const ModelSource& model, std::size_t batch) {
  const Settings given = read_settings(settings.given);  // Before `default_batch` limited it.
  settings.context = conversation_context(settings, model);
  settings.batch = settings.gave("batch") ? settings.batch : batch;
  settings.micro_batch =
      settings.gave("micro-batch") ? std::min(given.micro_batch, settings.batch) : settings.batch;
  settings.logs_step_zero = true;
}

void default_length(Settings& settings, const Batches& data) {
  constexpr double most_steps = 1e12;
  if (settings.epochs || (settings.conversations && !settings.gave("steps"))) {
    // The small step down keeps 1.1 epochs of 10 steps at 11, though the product is just over.
    const double steps =
        std::ceil(settings.epochs.value_or(3) * data.steps_per_epoch() * (1 - 0x1p-50));
    if (steps > most_steps) {
      refuse_call("--epochs makes a run of more than ", most_steps, " steps");
    }
    settings.steps = std::max<std::size_t>(static_cast<std::size_t>(steps), 1);
  }
}

void default_optimizer(Settings& settings, const ModelSource& model) {
  if (!settings.gave("lr")) {
    settings.lr = default_rate(settings, model);
  }
  if (!settings.gave("min-lr")) {
    settings.min_lr = settings.lr / 10;
  }
  if (!settings.gave("warmup") && settings.schedule == "cosine") {
    settings.warmup = std::min<std::size_t>(settings.steps / 10, 100);
  }
  if (!settings.gave("weight-decay") && is_adam(settings)) {
    settings.weight_decay = 0.01;
  }
}

// A held-out batch costs about a third of a step, so by default validation adds about a ninth.
void default_validation(Settings& settings, const Batches& held_out) {
  if (settings.gave("eval-every")) {
    settings.logs_step_zero = true;
    return;
  }
  if (!settings.gave("eval-batches")) {
    settings.eval_batches = 16;
  }
  settings.eval_every =
      std::max(ceil_div(settings.steps, 10), 3 * held_out_batches(held_out, settings.eval_batches));
}

}  // namespace lockstep::trainer
