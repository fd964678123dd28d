#pragma once

#include <span>

namespace lockstep::trainer {

/// Runs the command that the arguments give, prints any error, and returns the exit status.
int run_program(std::span<char* const> arguments);

}  // namespace lockstep::trainer
