#include "trainer/system/processes.hpp"

#include <cstdlib>
#include <initializer_list>
#include <string>

#include "trainer/cli/settings.hpp"
#include "trainer/report/numbers.hpp"

#ifdef LOCKSTEP_WITH_MPI
#include "lockstep/comm/mpi.hpp"
#endif

namespace lockstep::trainer {

#ifdef LOCKSTEP_WITH_MPI

namespace {

/// Open MPI and MPICH each tell a process its place, under names of their own.
std::size_t launcher_count(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* text = std::getenv(name)) {
      return parse_count(text).value_or(1);
    }
  }
  return 1;
}

}  // namespace

Process this_process() {
  if (!detail::mpi_initialized()) {
    return {};
  }
  // Asked once, since later a helper thread may be inside MPI, which takes one call at a time.
  static const Process place = [] {
    int rank = 0;
    int count = 1;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    return Process{static_cast<std::size_t>(rank), static_cast<std::size_t>(count),
                   launcher_count({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"})};
  }();
  return place;
}

bool started_by_mpirun() {
  return launcher_count({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) > 1;
}

void join_mpi_job() {
  detail::start_mpi();
  this_process();
}

#else

Process this_process() {
  return {};
}

bool started_by_mpirun() {
  return false;
}

void join_mpi_job() {
  refuse_call("--backend mpi: this program was built without MPI. Install it, and build again");
}

#endif

}  // namespace lockstep::trainer
