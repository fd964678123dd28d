#pragma once

// How a run takes the place of what its folder held. It starts in the hidden subfolder
// `run_files::next`, and the earlier files stay until it has saved weights of its own. Its files
// are then linked into place, so that the subfolder stays whole until the folder is whole again.

#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/owned_files.hpp"

namespace lockstep::trainer {

/// Those of the names that a run writes which are taken, whoever took them.
std::vector<std::string> names_in_use(const std::filesystem::path& folder);

/// All that a run may remove or replace. In checkpoints/ that is only the checkpoints.
std::vector<std::filesystem::path> paths_at_stake(const std::filesystem::path& folder);

/// The log grows, so it has no checksum. A file of its name that is not a log is set aside.
void set_aside_unreadable_log(const std::filesystem::path& folder, OwnedFiles& owned);

/// The subfolder loses its name at once, so that a kill cannot leave half of it.
void remove_next_run(const std::filesystem::path& folder);

/// After a kill at any point, a second call finishes the work.
void take_over(const std::filesystem::path& folder);

}  // namespace lockstep::trainer
