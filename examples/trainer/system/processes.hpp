#pragma once

#include <cstddef>

namespace lockstep::trainer {

/// A process's place in an MPI job. Until `join_mpi_job`, it is the first of one.
struct Process {
  std::size_t rank = 0;
  std::size_t count = 1;
  std::size_t on_this_machine = 1;
};

Process this_process();

/// Whether mpirun, mpiexec or srun started several of this program.
bool started_by_mpirun();

/// Starts MPI. Throws if the program was built without it, or if it sees fewer processes than the
/// launcher started.
void join_mpi_job();

}  // namespace lockstep::trainer
