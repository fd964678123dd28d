#include "trainer/job/options.hpp"

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/train/trace.hpp"

namespace lockstep::trainer {

BaseType base_type(const Settings& settings) {
  const std::map<std::string, BaseType> types{
      {"f32", BaseType::f32}, {"bf16", BaseType::bf16}, {"q8", BaseType::q8}, {"q4", BaseType::q4}};
  return types.at(settings.base_type);
}

DType arithmetic_type(const Settings& settings) {
  return settings.precision == "fp64" ? DType::float64 : DType::float32;
}

OptimizerOptions optimizer_options(const Settings& settings) {
  const std::map<std::string, OptimizerKind> kinds{{"adamw", OptimizerKind::adamw},
                                                   {"adamw8", OptimizerKind::adamw8},
                                                   {"adafactor", OptimizerKind::adafactor},
                                                   {"sgd", OptimizerKind::sgd}};
  return {.kind = kinds.at(settings.optimizer),
          .lr = settings.lr,
          .beta1 = settings.beta1,
          .beta2 = settings.beta2,
          .momentum = settings.momentum,
          .weight_decay = settings.weight_decay};
}

ShardOptions shard_options(const Settings& settings) {
  ShardOptions options;
  if (settings.mixed()) {
    options.precision = settings.precision == "bf16" ? Precision::bf16 : Precision::fp16;
  }
  options.half_grads = settings.half_grads;
  options.offload = settings.offload.string();
  options.bucket_bytes = settings.bucket.value_or(options.bucket_bytes);
  options.overlap = settings.no_overlap ? Overlap::off : Overlap::automatic;
  options.no_sync = settings.no_sync;
  return options;
}

WindowOptions window_options(const Settings& settings) {
  return {.context = settings.context,
          .batch = settings.batch,
          .micro_batch = settings.micro_batch,
          .seed = settings.seed,
          .shuffle = !settings.no_shuffle};
}

SamplingOptions sampling_options(const Settings& settings) {
  return {.tokens = settings.tokens,
          .temperature = settings.temperature,
          .top_k = settings.top_k,
          .seed = settings.seed,
          .top_p = settings.top_p};
}

ExampleSampler::Options packing_options(const Settings& settings) {
  return {.batch = settings.batch,
          .micro_batch = settings.micro_batch,
          .seed = settings.seed,
          .shuffle = !settings.no_shuffle};
}

std::unique_ptr<LanguageModel> build_model(const ModelSource& source, const Settings& settings,
                                           Weights weights) {
  std::optional<AdapterOptions> adapters;
  if (settings.lora) {
    adapters = AdapterOptions{
        .rank = *settings.lora, .alpha = settings.lora_alpha, .targets = settings.lora_targets};
  }
  try {
    std::unique_ptr<LanguageModel> model =
        source.build({.dtype = arithmetic_type(settings),
                      .seed = settings.seed,
                      .freeze = settings.freeze,
                      .recompute = settings.recompute,
                      .read_weights = weights == Weights::pretrained,
                      .adapters = adapters,
                      .base_type = base_type(settings)});
    if (const auto dropout = settings.lora_dropout ? settings.lora_dropout : settings.dropout) {
      set_adapter_dropout(*model, *dropout);
    }
    return model;
  } catch (const UnmatchedGlob& error) {
    const bool is_target =
        std::string_view(error.what()).find("no linear layer") != std::string_view::npos;
    refuse_call(is_target ? "--lora-targets " : "--freeze ", error.what());
  }
}

std::size_t trace_memory(const Settings& settings) {
  return settings.trace.empty() ? 0
                                : TraceFile::memory(settings.backend == "mpi" ? 1 : settings.world);
}

}  // namespace lockstep::trainer
