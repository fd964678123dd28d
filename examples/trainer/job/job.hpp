#pragma once

#include <cstddef>
#include <memory>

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
};

/// Held-out examples are never shuffled.
ExampleSampler::Options packing_options(const Settings& settings, bool held_out = false);

}  // namespace lockstep::trainer
