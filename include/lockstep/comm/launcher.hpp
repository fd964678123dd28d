#pragma once

// What mpirun, mpiexec or srun tells a process through its environment. It needs no MPI library.

#include <cstddef>
#include <optional>
#include <string>

namespace lockstep {

struct Launcher {
  std::string variable;       ///< The environment variable that revealed it.
  std::size_t processes = 1;  ///< How many it started.
  bool exact = true;          ///< PMIx gives only a rank, so there may be more.
};

/// Nothing, if no launcher started this process.
std::optional<Launcher> find_launcher();

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/launcher.ipp"
#endif
