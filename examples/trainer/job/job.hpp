#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "lockstep/data/dataset_parts.hpp"
#include "lockstep/train/batches.hpp"
#include "trainer/job/adapter_notes.hpp"
#include "trainer/job/checks.hpp"
#include "trainer/job/untrained_tokens.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

/// All that is known before any rank starts. The ranks of a process share it, and only read it.
struct Job {
  JobOptions options;  ///< Once there is data, with the defaults filled in.
  ModelSource model;
  Dataset data{};
  std::shared_ptr<const Batches> batches{};     ///< Of `data.train`.
  std::shared_ptr<const Batches> validation{};  ///< Of `data.held_out`, or null if that is empty.
  std::size_t parameters = 0;
  std::size_t trainable = 0;

  bool conversations() const {
    return !data.train.examples.empty() || !data.held_out.examples.empty();
  }
};

inline void count_parameters(Job& job, const Module& model) {
  job.parameters = job.trainable = 0;
  for (const Parameter& parameter : model.parameters()) {
    job.parameters += parameter.numel();
    job.trainable += parameter.frozen() ? 0 : parameter.numel();
  }
}

/// Building a model allocates nothing, so this checks the patterns before any data is read.
inline Job counted_job(ModelSource source, JobOptions options) {
  if (options.dropout) {
    set_dropout(source.config, *options.dropout);
  }
  Job job{std::move(options), std::move(source)};
  const auto model = build_model(job.model, job.options);
  count_parameters(job, *model);
  for (const Named<Linear*>& layer : adapted_layers(*model)) {
    // A tied parameter is named after its first user.
    if (job.trainable != 0 && layer.value->weight.name() != layer.name + ".weight") {
      note("Warning: ", layer.name, " is tied to ", layer.value->weight.name(),
           ", so export cannot merge its adapter. --lora-targets can leave it out");
    }
  }
  return job;
}

/// Settles what depends on both the model and the data. Called once the data is read.
inline void adapt_to_data(Job& job) {
  JobOptions& options = job.options;
  if (!options.lora || options.lora_tokens) {
    return;
  }
  options.lora_tokens.emplace();
  if (!job.conversations() || !job.model.tokenizer || !job.model.files) {
    return;
  }
  const Tokenizer& tokenizer = *job.model.tokenizer;
  options.lora_tokens = untrained_tokens(*build_model(job.model, options, true), tokenizer,
                                         job.data.train.examples, job.data.end_tokens);
  if (options.lora_tokens->empty()) {
    return;
  }
  count_parameters(job, *build_model(job.model, options));
  std::string names;
  for (const std::int32_t id : *options.lora_tokens) {
    names += (names.empty() ? "" : ", ") + excerpt(tokenizer.decode(std::array{id}));
  }
  note("The base has not learned ", names, ", so ",
       options.lora_tokens->size() == 1 ? "its embedding is" : "their embeddings are",
       " trained beside the adapters");
}

inline const Batches& batches_of(const std::shared_ptr<const Batches>& batches) {
  if (!batches) {
    fail("the job has no such data yet. Call read_training_data or read_evaluation_data first");
  }
  return *batches;
}

/// A job that trains `model`. It checks the options against each other and against the model, and
/// throws an `OptionError`. Next, call `read_training_data`.
inline Job make_job(ModelSource model, JobOptions options) {
  check_training_options(options);
  check_layout(options);
  settle_adapters(options, model);
  check_context(options, model);
  choose_base_type(options, model, options.lora.has_value());
  note_adapter_changes(model, options);
  Job job = counted_job(std::move(model), std::move(options));
  if (job.trainable == 0) {
    refuse_call("--freeze matches every parameter, so there is nothing to train");
  }
  check_division(job.options, job.model);
  return job;
}

/// A job in which every weight is frozen, for evaluating and generating.
inline Job make_inference_job(ModelSource model, JobOptions options = {}) {
  check_layout(options);
  check_context(options, model);
  choose_base_type(options, model, true);
  note_adapter_changes(model, options);
  options.freeze = {"*"};
  options.optimizer = OptimizerKind::sgd;
  options.recompute = true;  // With no backward it does nothing, but a plan then counts one block.
  return counted_job(std::move(model), std::move(options));
}

}  // namespace lockstep::trainer
