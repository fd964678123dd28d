#include "trainer/job/job.hpp"

#include <algorithm>
#include <string_view>

#include "lockstep/nn/glob.hpp"

namespace lockstep::trainer {

bool Job::packs() const {
  return !data.train.examples.empty() || !data.held_out.examples.empty();
}

std::size_t Job::rounds() const {
  return ceil_div(batches->micro_batches(0).size(), settings.layout.data_parallel_ranks());
}

std::size_t Job::busy_ranks() const {
  const std::size_t parts = batches->micro_batches(0).size();
  const std::size_t islands = std::max<std::size_t>(settings.islands(), 1);
  const std::size_t team = settings.team_size();
  std::size_t busy = 0;
  // Each team's first island has as many micro-batches as any of its others.
  for (std::size_t first = 0; first < settings.layout.data_parallel_ranks() / team; ++first) {
    busy += std::min(team, chunk_at(parts, islands, first).size());
  }
  return busy * settings.layout.pipeline * settings.layout.tensor;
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
