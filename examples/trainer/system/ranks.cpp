#include "trainer/system/ranks.hpp"

#include <algorithm>
#include <limits>

#include "lockstep/comm/threads.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/processes.hpp"

#ifdef LOCKSTEP_WITH_MPI
#include "lockstep/comm/mpi.hpp"
#endif

namespace lockstep::trainer {

void choose_backend(Settings& settings) {
  if (settings.machine.backend.empty()) {
    settings.machine.backend = started_by_mpirun() ? "mpi" : "threads";
  }
  settings.layout.remote = settings.machine.backend == "mpi";
  if (settings.layout.remote) {
    join_mpi_job();
    const std::size_t count = this_process().count;
    if (settings.gave("world") && settings.layout.world != count) {
      note("--world is ignored: under MPI the world is mpirun's, which is ", count);
    }
    settings.layout.world = count;
  }
}

void on_each_process(const Settings& settings, const std::function<void(Ranks&)>& task) {
  Settings single = settings;
  single.layout.world = 1;
  // Machines may read the data at very different speeds.
  single.machine.timeout = std::max(settings.machine.timeout, MachineSettings{}.timeout);
  if (is_worker()) {  // A download takes as long as it takes, and the supervisor notices silence.
    single.machine.timeout = std::numeric_limits<double>::infinity();
  }
  on_each_rank(single, task);
}

void on_each_rank(const Settings& settings, const std::function<void(Ranks&)>& program) {
  const auto run = [&](auto& comm) {
    Ranks ranks(comm);
    program(ranks);
  };
  const CommOptions options{.timeout = settings.machine.timeout,
                            .timeout_name = "--timeout",
                            .shared_files = !is_worker()};
#ifdef LOCKSTEP_WITH_MPI
  if (settings.layout.remote) {
    launch_mpi(run, options);
    return;
  }
#endif
  launch(static_cast<int>(settings.layout.world), run, options);
}

}  // namespace lockstep::trainer
