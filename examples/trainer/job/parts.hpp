#pragma once

// From a job's options, with their defaults filled in, to those of the parts that it is made of.

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "lockstep/comm/mesh.hpp"
#include "lockstep/data/packing.hpp"
#include "lockstep/train/model_source.hpp"
#include "lockstep/train/optimizers.hpp"
#include "lockstep/train/windows.hpp"
#include "trainer/job/job_options.hpp"

namespace lockstep::trainer {

inline DType arithmetic_type(const JobOptions& options) {
  return options.precision == JobPrecision::fp64 ? DType::float64 : DType::float32;
}

inline OptimizerOptions optimizer_options(const JobOptions& options) {
  return {.kind = options.optimizer,
          .lr = options.lr.value_or(0),
          .beta1 = options.beta1,
          .beta2 = options.beta2,
          .momentum = options.momentum,
          .weight_decay = options.weight_decay.value_or(0)};
}

inline ShardOptions shard_options(const JobOptions& options) {
  const Precision half =
      options.precision == JobPrecision::bf16 ? Precision::bf16 : Precision::fp16;
  return {.precision = options.mixed() ? half : Precision::full,
          .half_grads = options.half_grads,
          .offload = options.offload.string(),
          .bucket_bytes = options.bucket,
          .overlap = options.overlap ? Overlap::automatic : Overlap::off,
          .no_sync = options.no_sync};
}

inline MeshShape mesh_shape(const JobOptions& options) {
  return {.pipeline = static_cast<int>(options.pipeline),
          .tensor = static_cast<int>(options.tensor),
          .shard_size = static_cast<int>(options.shard_size)};
}

inline WindowOptions window_options(const JobOptions& options) {
  return {.context = options.context,
          .batch = options.batch,
          .micro_batch = options.micro_batch,
          .seed = options.seed,
          .shuffle = options.shuffle};
}

inline ExampleSampler::Options packing_options(const JobOptions& options) {
  return {.batch = options.batch,
          .micro_batch = options.micro_batch,
          .seed = options.seed,
          .shuffle = options.shuffle};
}

/// Its weights take no memory yet.
inline std::unique_ptr<LanguageModel> build_model(const ModelSource& source,
                                                  const JobOptions& options,
                                                  bool read_weights = false) {
  std::optional<AdapterOptions> adapters;
  if (options.lora) {
    adapters = AdapterOptions{.rank = *options.lora,
                              .alpha = options.lora_alpha,
                              .targets = options.lora_targets,
                              .tokens = options.lora_tokens.value_or(std::vector<std::int32_t>())};
  }
  try {
    std::unique_ptr<LanguageModel> model = source.build({.dtype = arithmetic_type(options),
                                                         .seed = options.seed,
                                                         .freeze = options.freeze,
                                                         .recompute = options.recompute,
                                                         .read_weights = read_weights,
                                                         .adapters = adapters,
                                                         .base_type = options.base_type});
    if (const auto dropout = options.lora_dropout ? options.lora_dropout : options.dropout) {
      set_adapter_dropout(*model, *dropout);
    }
    return model;
  } catch (const UnmatchedGlob& error) {
    const bool is_target =
        std::string_view(error.what()).find("no linear layer") != std::string_view::npos;
    refuse_call(is_target ? "--lora-targets " : "--freeze ", error.what());
  }
}

}  // namespace lockstep::trainer
