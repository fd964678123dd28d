#pragma once

#include <string>

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// The flags that a TOML file gives `command`: those at its top, and over them those in the table
/// named after the command. Errors name the file and the line.
Flags read_flags_file(const Path& path, const std::string& command);

}  // namespace lockstep::trainer
