#pragma once

// From flags to the library's options.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "lockstep/data/packing.hpp"
#include "lockstep/models/sampling.hpp"
#include "lockstep/train/model_source.hpp"
#include "lockstep/train/optimizers.hpp"
#include "lockstep/train/windows.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

DType arithmetic_type(const Settings& settings);
BaseType base_type(const Settings& settings);
OptimizerOptions optimizer_options(const Settings& settings);
ShardOptions shard_options(const Settings& settings);
WindowOptions window_options(const Settings& settings);
SamplingOptions sampling_options(const Settings& settings);
ExampleSampler::Options packing_options(const Settings& settings);

enum class Weights : std::uint8_t { pretrained, unread };

/// A model with --freeze and --recompute applied. Its weights take no memory yet.
std::unique_ptr<LanguageModel> build_model(const ModelSource& source, const Settings& settings,
                                           Weights weights);

/// The most that one process's events for --trace can take.
std::size_t trace_memory(const Settings& settings);

}  // namespace lockstep::trainer
