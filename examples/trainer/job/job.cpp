#include "trainer/job/job.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "trainer/job/data.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/job/options.hpp"
#include "trainer/report/numbers.hpp"

namespace lockstep::trainer {
namespace {

/// Building a model allocates nothing, so this also checks --freeze before the data is read.
void count_parameters(Job& job) {
  const auto model = build_model(job.model, job.settings, Weights::unread);
  for (const Parameter& parameter : model->parameters()) {
    job.parameters += parameter.numel();
    job.trainable += parameter.frozen() ? 0 : parameter.numel();
  }
}

}  // namespace

Job make_job(Settings settings) {
  check_training_flags(settings);
  Job job;
  job.model = model_to_train(settings);
  const std::string& name = settings.model;
  const std::size_t context = name == "small" || !is_preset(name) ? 256 : 64;
  default_batch(settings, job.model, context, name == "tiny" ? 12 : name == "small" ? 8 : 4);
  job.settings = std::move(settings);
  count_parameters(job);
  if (job.trainable == 0) {
    refuse_call("--freeze matches every parameter, so there is nothing to train");
  }
  read_training_data(job);
  default_length(job.settings, *job.batches);
  default_optimizer(job.settings, job.model);
  if (job.validation) {
    default_validation(job.settings, *job.validation);
  }
  return job;
}

Job make_inference_job(Settings settings) {
  Job job;
  job.model = trained_model(settings);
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
    read_evaluation_data(job);
  }
  return job;
}

}  // namespace lockstep::trainer
