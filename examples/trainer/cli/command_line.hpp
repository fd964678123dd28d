#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

struct Call {
  std::string command;
  Flags flags;
};

/// Sorts the arguments into a command and its flags. Returns nothing once it has printed the help
/// or the version.
std::optional<Call> parse_command_line(std::vector<std::string> arguments);

}  // namespace lockstep::trainer
