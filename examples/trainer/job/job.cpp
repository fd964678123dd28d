#include "trainer/job/job.hpp"

#include <algorithm>
#include <string_view>

#include "lockstep/chat/jinja/printing.hpp"
#include "lockstep/nn/glob.hpp"

namespace lockstep::trainer {

std::string Prompts::fingerprint() const {
  std::uint64_t hash = 0;
  for (const Query& query : queries) {
    std::string text = query.answer.value_or("");
    jinja::append_repr(text, query.fields);
    hash = scramble(hash ^ hash_text(text));
  }
  return std::to_string(hash);
}

Objective Job::objective() const {
  if (settings.objective.has_reward()) {
    return Objective::reward;
  }
  if (!data.train.rejected.empty() || !data.held_out.rejected.empty()) {
    return Objective::preferences;
  }
  return teacher ? Objective::teacher : Objective::likelihood;
}

bool Job::reference_is_base() const {
  return settings.adapts() && (model.adapter.empty() || settings.objective.began_with_base);
}

bool Job::packs() const {
  return !data.train.examples.empty() || !data.held_out.examples.empty();
}

std::size_t Job::rounds() const {
  return ceil_div(batches->micro_batches(0).size(), settings.layout.data_parallel_ranks());
}

std::size_t Job::busy_ranks() const {
  if (objective() == Objective::reward) {
    return settings.layout.world;  // All of them sample.
  }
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

std::unique_ptr<LanguageModel> Job::build_teacher(bool read_weights) const {
  if (!teacher) {
    return nullptr;
  }
  return teacher->build({.dtype = settings.build.dtype,
                         .freeze = {"*"},
                         .read_weights = read_weights,
                         .base_type = settings.objective.teacher_type.value_or(BaseType::f32),
                         .matmul = settings.build.matmul});
}

ExampleSampler Job::sampler(const Settings& with, bool held_out) const {
  const DatasetPart& part = held_out ? data.held_out : data.train;
  return {part.examples, packing_options(with, held_out), part.rejected};
}

ExampleSampler::Options packing_options(const Settings& settings, bool held_out) {
  const WindowOptions& batching = settings.batching;
  // A held-out prompt gets one answer, so a batch of those has as many answers as a step.
  const bool answers = held_out && settings.objective.has_reward();
  return {.batch = batching.batch * (answers ? settings.objective.generations : 1),
          .micro_batch = batching.micro_batch,
          .seed = batching.seed,
          .shuffle = batching.shuffle && !held_out,
          .share_prefixes = !settings.reading.columns.has_labels()};
}

}  // namespace lockstep::trainer
