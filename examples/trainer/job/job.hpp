#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "lockstep/data/dataset_parts.hpp"
#include "lockstep/data/packing.hpp"
#include "lockstep/train/batches.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// All that is known before any rank starts. The ranks of a process share it, and only read it.
struct Job {
  Settings settings;  ///< With the defaults filled in.
  ModelSource model;
  Dataset data{};
  std::shared_ptr<const Batches> batches{};     ///< Of `data.train`.
  std::shared_ptr<const Batches> validation{};  ///< Of `data.held_out`, or null if that is empty.
  std::size_t parameters = 0;
  std::size_t trainable = 0;

  bool conversations() const {
    return !data.train.examples.empty() || !data.held_out.examples.empty();
  }

  /// The micro-batches of the first rank, in the first step.
  std::size_t rounds() const {
    return ceil_div(batches->micro_batches(0).size(), settings.layout.data_parallel_ranks());
  }

  /// Its weights take no memory yet.
  std::unique_ptr<LanguageModel> build_model(bool read_weights = false) const {
    ModelOptions options = settings.build;
    options.read_weights = read_weights;
    if (settings.adapts()) {
      options.adapters = settings.adapters;
    }
    try {
      std::unique_ptr<LanguageModel> built = model.build(options);
      if (settings.gave("lora-dropout")) {
        set_adapter_dropout(*built, settings.adapters.dropout);
      } else if (settings.model.dropout) {
        set_adapter_dropout(*built, *settings.model.dropout);
      }
      return built;
    } catch (const UnmatchedGlob& error) {
      const bool is_target =
          std::string_view(error.what()).find("no linear layer") != std::string_view::npos;
      refuse_call(is_target ? "--lora-targets " : "--freeze ", error.what());
    }
  }
};

/// Held-out conversations are never shuffled.
inline ExampleSampler::Options packing_options(const Settings& settings, bool held_out = false) {
  const WindowOptions& batching = settings.batching;
  return {.batch = batching.batch,
          .micro_batch = batching.micro_batch,
          .seed = batching.seed,
          .shuffle = batching.shuffle && !held_out};
}

}  // namespace lockstep::trainer
