#pragma once

// One mpirun of a run under --hosts, watched until it ends or breaks.

#include <cstdint>
#include <string>
#include <vector>

#include "trainer/cli/settings.hpp"
#include "trainer/hosts/roster.hpp"

namespace lockstep::trainer {

struct Outcome {
  enum class Kind : std::uint8_t {
    ended,   ///< The first process has ended the run, with `status` and any error in `cause`.
    paused,  ///< The run is saved, and is to go on with the machines that there are now.
    broken   ///< A process died or fell silent, as `cause` says.
  };
  Kind kind = Kind::broken;
  int status = 0;
  std::string cause{};
  bool refused = false;  ///< The error came from the checks before training.
};

/// Trains with a process on each of `hosts`, and changes `flags` to those that another attempt
/// needs. A process is lost after `silence` seconds. When this returns, the folder is free.
Outcome attempt_run(const std::vector<std::string>& hosts, Flags& flags, Roster& roster,
                    double silence);

}  // namespace lockstep::trainer
