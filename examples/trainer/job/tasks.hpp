#pragma once

#include <cstddef>
#include <memory>

#include "lockstep/train/dpo.hpp"
#include "lockstep/train/grpo.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// What one rank trains and validates on, by the job's objective. Either is null without its data.
struct Tasks {
  /// The arguments must outlive it.
  Tasks(const Job& job, LanguageModel* teacher);

  /// For DPO: keeps what `reference` makes of all the pairs that the job will read. Every rank must
  /// call it. Returns false if a signal stopped it.
  bool score_reference(const Job& job, LanguageModel& reference, const Ranks& ranks) const;

  std::shared_ptr<const Task> training;
  std::shared_ptr<const Task> held_out;
};

GRPO::Options grpo_options(const Job& job, const Settings& settings, bool held_out = false);

}  // namespace lockstep::trainer
