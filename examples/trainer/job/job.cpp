#include "trainer/job/job.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "lockstep/data/batches.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

std::string library_sources();  // embed.cmake writes it.

namespace {

bool is_adam(const Settings& settings) {
  return settings.optimizer.starts_with("adamw");
}

void check_training_flags(const Settings& settings) {
  if (settings.half_grads && !settings.mixed()) {
    refuse_call("--half-grads needs --precision bf16 or fp16, but it is ", settings.precision);
  }
  if (settings.gave("val") && settings.gave("val-fraction") && settings.val_fraction > 0) {
    refuse_call("--val and --val-fraction both say what to hold out. Give one of them");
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

// No default may depend on the world size, or the bits would.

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
    settings.micro_batch = std::clamp<std::size_t>(most_tokens_a_pass / settings.context, 1,
                                                   ceil_div(settings.batch, 4));
  }
  settings.micro_batch = std::min(settings.micro_batch, settings.batch);
}

double default_rate(const Settings& settings, const ModelSource& model) {
  const bool fine_tuning = !model.folder.empty();
  if (is_adam(settings)) {
    return fine_tuning ? 5e-5 : settings.model.starts_with("gpt2") ? 3e-4 : 1e-3;
  }
  return fine_tuning ? 1e-3 : settings.optimizer == "sgd" ? 0.1 : 1e-2;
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

/// Building a model allocates nothing, so this also checks --freeze before the data is read.
void count_parameters(Job& job) {
  const auto model = build_model(job.model, job.settings, Weights::unread);
  for (const Parameter& parameter : model->parameters()) {
    job.parameters += parameter.numel();
    job.trainable += parameter.frozen() ? 0 : parameter.numel();
  }
}

Tokens embedded_text(const ModelSource& model) {
  const std::string name = "the library's own sources";
  const std::string text = library_sources();
  return (model.tokenizer ? Tokens(model.encode(text), name) : Tokens::from_bytes(text, name))
      .limited_to(model.vocabulary());
}

void require_a_window(const Tokens& tokens, const Settings& settings) {
  const BatchSampler refuses_less(tokens, {.context = settings.context});
}

void read_data(Job& job) {
  const Settings& settings = job.settings;
  const CorpusOptions options = job.model.corpus_options();
  job.train =
      settings.data.empty() ? embedded_text(job.model) : read_tokens(settings.data, options);
  require_a_window(job.train, settings);
  if (settings.val_fraction == 0) {
    return;
  }
  if (settings.val.empty()) {
    const Tokens::Split parts = job.train.split(settings.val_fraction);
    job.train = parts.train;
    job.held_out = parts.held_out;
    require_a_window(job.train, settings);
  } else {
    job.held_out = read_tokens({settings.val}, options);
  }
  if (job.held_out.size() < 2) {
    fail(job.held_out.name(), " is too short: validation needs 2 tokens, and it has ",
         job.held_out.size(), ". Hold out more, or none with --val-fraction 0");
  }
}

}  // namespace

Job make_job(Settings settings) {
  check_training_flags(settings);
  Job job;
  job.model = find_model_source(settings);
  const std::string& name = settings.model;
  const std::size_t context = name == "small" || !is_preset(name) ? 256 : 64;
  default_batch(settings, job.model, context, name == "tiny" ? 12 : name == "small" ? 8 : 4);
  default_optimizer(settings, job.model);
  job.settings = std::move(settings);
  count_parameters(job);
  if (job.trainable == 0) {
    refuse_call("--freeze matches every parameter, so there is nothing to train");
  }
  read_data(job);
  return job;
}

Job make_inference_job(Settings settings) {
  Job job;
  job.model = read_model_source(model_folder(settings), settings);
  default_batch(settings, job.model, 1024, 16);
  if (!settings.gave("micro-batch")) {
    settings.micro_batch = std::min(settings.micro_batch, ceil_div(1024, settings.context));
  }
  settings.freeze = {"*"};
  settings.optimizer = "sgd";
  settings.recompute = true;  // With no backward it does nothing, but a plan then counts one block.
  job.settings = std::move(settings);
  count_parameters(job);
  if (!job.settings.data.empty()) {
    job.held_out = read_tokens(job.settings.data, job.model.corpus_options());
    require_a_window(job.held_out, job.settings);
  }
  return job;
}

}  // namespace lockstep::trainer
