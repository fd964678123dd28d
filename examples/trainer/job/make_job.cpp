#include "trainer/job/make_job.hpp"

#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "trainer/job/checks.hpp"
#include "trainer/job/classifier_job.hpp"
#include "trainer/job/data.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/job/objective.hpp"
#include "trainer/job/untrained_tokens.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

namespace {

/// Building a model allocates nothing, so this also checks the patterns before any data is read.
void count_parameters(Job& job) {
  job.parameters = job.trainable = 0;
  const auto model = job.build_model();
  for (const Parameter& parameter : model->parameters()) {
    job.parameters += parameter.numel();
    job.trainable += parameter.frozen() ? 0 : parameter.numel();
  }
}

void warn_of_tied_adapters(const Job& job) {
  const auto model = job.build_model();
  for (const Named<Linear*>& layer : adapted_layers(*model)) {
    // A tied parameter is named after its first user.
    if (layer.value->weight.name() != layer.name + ".weight") {
      note("Warning: ", layer.name, " is tied to ", layer.value->weight.name(),
           ", so export cannot merge its adapter. --lora-targets can leave it out");
    }
  }
}

/// Adapters also train the embeddings of tokens that the conversations need and the base lacks.
void choose_adapter_tokens(Job& job) {
  if (!job.conversations() || !job.model.tokenizer || !job.model.files) {
    return;
  }
  const Tokenizer& tokenizer = *job.model.tokenizer;
  std::vector<std::int32_t>& tokens = job.settings.adapters.tokens;
  tokens = untrained_tokens(*job.build_model(true), tokenizer, job.data.train.examples,
                            job.data.end_tokens);
  if (tokens.empty()) {
    return;
  }
  count_parameters(job);
  std::string names;
  for (const std::int32_t id : tokens) {
    names += (names.empty() ? "" : ", ") + excerpt(tokenizer.decode(std::array{id}));
  }
  note("The base has not learned ", names, ", so ",
       tokens.size() == 1 ? "its embedding is" : "their embeddings are",
       " trained beside the adapters");
}

/// `frozen` says whether all of the model's own weights are, as under adapters.
void suit_to_model(Job& job, bool frozen) {
  check_context(job.settings, job.model);
  if (job.settings.build.matmul != Matmul::fp32 && job.settings.build.dtype != DType::float32) {
    refuse_call("--matmul ", name_of(job.settings.build.matmul),
                " would round away what --precision fp64 keeps. Give one of them");
  }
  choose_base_type(job.settings, job.model, frozen);
  if (detail::holds_integers(job.settings.build.base_type.value_or(BaseType::f32)) &&
      job.settings.gave("matmul") && !job.settings.out.resume) {
    note("--matmul has no effect on a base in ", name_of(job.settings.build.base_type.value()),
         ", which always multiplies in 8 bits");
  }
  note_adapter_changes(job.model, job.settings);
  if (job.settings.model.dropout) {
    set_dropout(job.model.config, *job.settings.model.dropout);
  }
  count_parameters(job);
}

}  // namespace

Job training_job(const Settings& settings) {
  Job job{settings, model_to_train(settings)};
  check_training_options(settings);
  settle_classifier(job, true);
  check_layout(settings);
  settle_objective(job);
  if (settings.sync_every > 1) {
    job.settings.optimizer.diloco = {.sync_every = settings.sync_every};
  }
  settle_adapters(job.settings, job.model);
  if (!settings.gave("matmul") && settings.build.dtype == DType::float32) {
    job.settings.build.matmul = Matmul::int16;
  }
  suit_to_model(job, job.settings.adapts());
  if (job.trainable == 0) {
    refuse_call("--freeze matches every parameter, so there is nothing to train");
  }
  if (job.settings.adapts()) {
    warn_of_tied_adapters(job);
  }
  check_division(job);
  read_training_data(job);
  suit_to_objective(job);
  if (const std::size_t parts = job.batches->micro_batches(0).size();
      settings.sync_every > 1 && parts < settings.islands()) {
    refuse_call("--islands is ", settings.islands(), ", but a step has only ", parts,
                parts == 1 ? " micro-batch" : " micro-batches",
                ", so some islands would learn nothing. ",
                settings.out.resume ? "Resume with the run's own --islands and --micro-batch"
                                    : "Lower --micro-batch or raise --batch");
  }
  if (job.classifies()) {
    count_parameters(job);
  }
  if (job.settings.adapts() && !job.settings.has_adapter_tokens) {
    choose_adapter_tokens(job);
  }
  return job;
}

Job inference_job(const Settings& settings) {
  Job job{settings, trained_model(settings)};
  settle_classifier(job, false);
  job.settings.build.freeze = {"*"};
  job.settings.optimizer.kind = OptimizerKind::sgd;
  job.settings.build.recompute = true;  // With no backward it only makes a plan count one block.
  suit_to_model(job, true);
  if (!settings.data.empty()) {
    read_evaluation_data(job);
    suit_to_objective(job);
  }
  return job;
}

}  // namespace lockstep::trainer
