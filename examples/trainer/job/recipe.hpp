#pragma once

// A checkpoint remembers its run's flags, so that --resume needs no other.

#include <optional>

#include "lockstep/job/training_run.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// With the flags as notes for the checkpoints to come. `checkpoint` is the one to resume.
RunOptions run_options(const Settings& settings, const Job& job,
                       const std::optional<Checkpoint>& checkpoint);

/// Nothing, unless --resume was given and --out holds one.
std::optional<Checkpoint> checkpoint_to_resume(const Settings& settings);

/// `settings`, with the checkpoint's value for each flag of the recipe that was not given.
Settings inherit_flags(const Settings& settings, const Checkpoint& checkpoint);

}  // namespace lockstep::trainer
