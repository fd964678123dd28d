#include "trainer/job/job.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "trainer/job/data.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/job/layout.hpp"
#include "trainer/job/options.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// `frozen` says whether all of the model's own weights are, as under adapters.
void choose_base_type(Settings& settings, const ModelSource& model, bool frozen) {
  if (!settings.gave("base-type")) {
    const bool narrows = frozen && settings.precision == "fp32";
    settings.base_type = name_of(narrows ? model.exact_base_type() : BaseType::f32);
  } else if (settings.base_type != "f32" && !frozen) {
    refuse_call("--base-type ", settings.base_type,
                " is for weights that do not train. Add --lora 16 to train adapters on them");
  } else if (settings.base_type != "f32" && settings.precision != "fp32") {
    refuse_call("--base-type ", settings.base_type, " needs --precision fp32, but that is ",
                settings.precision);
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

/// A model that has adapters goes on with those, so the flags may only agree with them.
void settle_adapters(Settings& settings, const ModelSource& model) {
  if (model.adapter.empty()) {
    for (const char* flag : {"lora-alpha", "lora-dropout", "lora-targets"}) {
      if (!settings.lora && settings.gave(flag)) {
        refuse_call("--", flag, " needs --lora, the rank of the adapters");
      }
    }
    if (settings.lora && model.weights.empty()) {
      note("Warning: --lora freezes weights that are random and are not saved, so nothing can ",
           "load the adapter. Give a trained --model");
    }
    return;
  }
  const AdapterOptions own = read_adapter_config(model.adapter);
  const double alpha = own.alpha_or_default();
  if (settings.lora.value_or(own.rank) != own.rank ||
      settings.lora_alpha.value_or(alpha) != alpha ||
      (settings.gave("lora-targets") && !settings.resume)) {
    refuse_call(settings.model, " has adapters of rank ", own.rank, " and alpha ", alpha,
                ". To train those, leave out the --lora flags. For new ones, first merge them with "
                "lockstep export");
  }
  settings.lora = own.rank;
}

/// Whether this model can be divided as the layout's flags say.
void check_division(const Job& job) {
  const Settings& settings = job.settings;
  const std::size_t layers = sizes_of(job.model.config).layers;
  if (settings.pipeline > layers + 2) {
    refuse_call("--pipeline is ", settings.pipeline, ", but a model of ", layers,
                " layers makes at most ", layers + 2, " stages");
  }
  if (slices_of(settings) == 1) {
    return;
  }
  const std::string flag = concat(settings.slices ? "--slices " : "--tensor ", slices_of(settings));
  if (settings.lora) {
    refuse_call(flag,
                " cannot be used with --lora, since a layer with an adapter cannot be split. "
                "--pipeline can");
  }
  const auto model = build_model(job.model, settings, Weights::unread);
  try {
    model->split(TensorParallel(slices_of(settings)));
  } catch (const Error& error) {
    refuse_call(flag, " does not suit this model: ", error.what());
  }
}

}  // namespace

Job make_job(Settings settings) {
  check_training_flags(settings);
  check_layout(settings);
  Job job;
  job.model = model_to_train(settings);
  settle_adapters(settings, job.model);
  const std::string& name = settings.model;
  const std::size_t context = name == "small" || !is_preset(name) ? 256 : 64;
  default_batch(settings, job.model, context, name == "tiny" ? 12 : name == "small" ? 8 : 4);
  choose_base_type(settings, job.model, settings.lora.has_value());
  job.settings = std::move(settings);
  count_parameters(job);
  if (job.trainable == 0) {
    refuse_call("--freeze matches every parameter, so there is nothing to train");
  }
  check_division(job);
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
  choose_base_type(settings, job.model, true);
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
