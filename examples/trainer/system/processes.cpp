#include "trainer/system/processes.hpp"

#include <optional>

#include "lockstep/comm/launcher.hpp"
#include "trainer/system/text.hpp"

#ifdef LOCKSTEP_WITH_MPI
#include "lockstep/comm/mpi.hpp"
#endif

namespace lockstep::trainer {
namespace {

// Asked once, before any rank starts: later a helper thread may be inside MPI.
std::optional<Process> place_in_job;

}  // namespace

Process this_process() {
  return place_in_job.value_or(Process{});
}

#ifdef LOCKSTEP_WITH_MPI

void join_mpi_job() {
  if (!place_in_job) {
    const MpiProcess place = join_mpi();
    place_in_job = Process{place.rank, place.count, place.on_this_machine};
  }
}

#else

void join_mpi_job() {
  refuse_call("this program was built without MPI. Install it, and build again. For separate ",
              "runs under one launcher, give --backend threads");
}

#endif

bool started_by_mpirun() {
  const std::optional<Launcher> launcher = find_launcher();
#ifdef LOCKSTEP_WITH_MPI
  if (launcher && !launcher->exact) {  // Only MPI can tell whether there are others.
    join_mpi_job();
    return this_process().count > 1;
  }
#endif
  return launcher && launcher->processes > 1;
}

}  // namespace lockstep::trainer
