#pragma once

// A run's record has its flags, so that --resume needs no other.

#include <optional>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/train/run_record.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// `settings`, with the value in the record of --out for each flag that was not given.
Settings resumed_settings(const Settings& settings, const std::optional<RunRecord>& record,
                          const std::optional<Checkpoint>& checkpoint);

/// `settings`, with the flags by which the run in --model, or above it, read its records.
Settings with_run_reading(const Settings& settings);

}  // namespace lockstep::trainer
