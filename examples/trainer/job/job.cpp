#include "trainer/job/job.hpp"

#include <string_view>

#include "lockstep/nn/glob.hpp"

namespace lockstep::trainer {

bool Job::packs() const {
  return !data.train.examples.empty() || !data.held_out.examples.empty();
}

std::size_t Job::rounds() const {
  return ceil_div(batches->micro_batches(0).size(), settings.layout.data_parallel_ranks());
}

std::unique_ptr<Module> Job::build_model(bool read_weights) const {
  ModelOptions options = settings.build;
  options.read_weights = read_weights;
  if (settings.adapts()) {
    options.adapters = settings.adapters;
  }
  try {
    std::unique_ptr<Module> built = classifies()
                                        ? std::unique_ptr<Module>(model.build_classifier(options))
                                        : model.build(options);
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

ExampleSampler::Options packing_options(const Settings& settings, bool held_out) {
  const WindowOptions& batching = settings.batching;
  return {.batch = batching.batch,
          .micro_batch = batching.micro_batch,
          .seed = batching.seed,
          .shuffle = batching.shuffle && !held_out,
          .share_prefixes = !settings.reading.columns.has_labels()};
}

}  // namespace lockstep::trainer
