#pragma once

// `train --hosts`. The command itself trains nothing: it starts the run through mpirun, and starts
// it again from its checkpoint whenever a machine is lost or returns.
//
//   supervisor --- mpirun --- a worker on each machine, which sends heartbeats through mpirun
//        '----- lifeline ---- the first worker, which alone has the files and --out

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// Returns once the run has finished or was stopped, and otherwise throws its error.
void supervise(const Settings& settings);

}  // namespace lockstep::trainer
