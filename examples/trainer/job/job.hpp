#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/data/dataset_parts.hpp"
#include "lockstep/data/packing.hpp"
#include "lockstep/records/queries.hpp"
#include "lockstep/train/batches.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

enum class Objective : std::uint8_t { likelihood, preferences, teacher, reward };

/// GRPO's data: each record, and the ids of its prompt.
struct Prompts {
  std::vector<Query> queries{};
  std::vector<std::vector<std::int32_t>> ids{};

  /// Of all that a reward can see of the records.
  std::string fingerprint() const;
};

/// All that is known before any rank starts. The ranks of a process share it, and only read it.
struct Job {
  Settings settings;  ///< With the defaults filled in.
  ModelSource model;
  Dataset data{};
  std::shared_ptr<const Batches> batches{};     ///< Of `data.train`.
  std::shared_ptr<const Batches> validation{};  ///< Of `data.held_out`, or null if that is empty.
  std::size_t parameters = 0;
  std::size_t trainable = 0;
  std::optional<ModelSource> teacher{};
  std::shared_ptr<const Prompts> prompts{};  ///< Both are set if there is a reward.
  std::shared_ptr<const Prompts> held_out_prompts{};

  Objective objective() const;

  /// For DPO: whether the model that training starts from is the base under new adapters.
  bool reference_is_base() const;

  bool classifies() const { return settings.reading.columns.has_labels(); }

  /// Whether the data is conversations or labelled texts, which are packed into rows.
  bool packs() const;
  bool conversations() const { return packs() && !classifies(); }

  /// The micro-batches of the first rank, in the first step.
  std::size_t rounds() const;

  /// The ranks that have a micro-batch in the first step.
  std::size_t busy_ranks() const;

  /// A `Classifier` or a `LanguageModel`. Its weights take no memory yet.
  std::unique_ptr<Module> build_model(bool read_weights = false) const;

  /// Null without one. It seeds the rank, so it is built before the model.
  std::unique_ptr<LanguageModel> build_teacher(bool read_weights = false) const;

  ExampleSampler sampler(const Settings& with, bool held_out = false) const;
};

/// Held-out examples are never shuffled.
ExampleSampler::Options packing_options(const Settings& settings, bool held_out = false);

}  // namespace lockstep::trainer
