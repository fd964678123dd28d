#pragma once

// A run's folder may be shared, or come from someone else. So its record has only a hash of
// --reward-command, which may hold a key, and which a resume would run. The command itself is kept
// in the user's own cache.

#include <optional>
#include <string>

namespace lockstep::trainer {

/// It covers the working directory too, since that decides which files the command runs.
std::string command_hash(const std::string& command);

/// If there is no cache to write to, a resume needs the flag again.
void remember_command(const std::string& command);

/// Nothing unless this user has given that command, in this working directory.
std::optional<std::string> recall_command(const std::string& hash);

}  // namespace lockstep::trainer
