#pragma once

// The checks that a command makes of its outputs, before it does any work.

#include <vector>

#include "lockstep/io/inputs.hpp"
#include "lockstep/train/ranks.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// The data, the config file and the model that the flags name.
Inputs inputs_of(const Settings& settings, const std::vector<Path>& more_models = {});

/// For an --out that is one file. Refuses an input, and without --overwrite anything that exists.
void check_output_file(const Settings& settings, const std::vector<Path>& more_models = {});

/// The same for an --out that is a model's folder.
void check_output_folder(const Settings& settings, const std::vector<Path>& more_models = {});

/// Refuses flags about a run's folder that clash.
void check_output_options(const Settings& settings);

/// Refuses a trace that would replace anything but a trace, and outputs that would collide.
void check_run_outputs(const Settings& settings);

inline constexpr const char* runs_folder = "runs";

/// Without --out, a run gets a new folder, such as runs/tiny-3. Every process must call it.
Path new_run_folder(const Settings& settings, Ranks& processes);

/// From now on, new files are as private as the weights and the log of the run in `folder`.
void match_privacy(const Path& folder);

/// Says where files were set aside, unless `aside` is empty.
void note_set_aside(const Path& aside);

}  // namespace lockstep::trainer
