#pragma once

// A run's record has its flags, so that --resume needs no other.

#include <optional>

#include "trainer/cli/settings.hpp"
#include "trainer/run/training_run.hpp"

namespace lockstep::trainer {

/// With the flags that the library does not record itself. `before` is the run to resume.
RunOptions run_options(const Settings& settings, const Job& job,
                       const std::optional<RunRecord>& before);

/// `settings`, with the value in the record of --out for each flag that was not given.
Settings resumed_settings(const Settings& settings, const std::optional<RunRecord>& record,
                          const std::optional<Checkpoint>& checkpoint);

/// `settings`, with the flags by which the run in --model, or above it, read its records.
Settings with_run_reading(const Settings& settings);

}  // namespace lockstep::trainer
