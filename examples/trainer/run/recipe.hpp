#pragma once

// What a checkpoint remembers of its run's flags, data and model, so that --resume needs no other
// flag, and can tell when it is given a different run.

#include <map>
#include <optional>
#include <string>

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

using Recipe = std::map<std::string, std::string>;

Recipe recipe_of(const Job& job);

/// Nothing, unless --resume was given and --out holds one.
std::optional<Checkpoint> checkpoint_to_resume(const Settings& settings);

/// `settings`, with the checkpoint's value for each flag of the recipe that was not given.
Settings inherit_flags(const Settings& settings, const Checkpoint& checkpoint);

/// Throws unless `job` continues the checkpoint's run, and notes each change that it may make.
/// Returns the recipe for the checkpoints to come.
Recipe continue_recipe(const Job& job, const Checkpoint& checkpoint);

}  // namespace lockstep::trainer
