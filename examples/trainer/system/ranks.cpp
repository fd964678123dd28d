#include "trainer/system/ranks.hpp"

#include <algorithm>

#include "lockstep/comm/threads.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/processes.hpp"

#ifdef LOCKSTEP_WITH_MPI
#include "lockstep/comm/mpi.hpp"
#endif

namespace lockstep::trainer {

void choose_backend(Settings& settings) {
  if (settings.backend.empty()) {
    settings.backend = started_by_mpirun() ? "mpi" : "threads";
  }
  settings.remote = settings.backend == "mpi";
  if (settings.remote) {
    join_mpi_job();
    const std::size_t count = this_process().count;
    if (settings.gave("world") && settings.world != count) {
      note("--world is ignored: under MPI the world is mpirun's, which is ", count);
    }
    settings.world = count;
  }
}

void on_each_process(const Settings& settings, const std::function<void(Ranks&)>& task) {
  Settings single = settings;
  single.world = 1;
  // Machines may read the data at very different speeds.
  single.timeout = std::max(settings.timeout, Settings{}.timeout);
  on_each_rank(single, task);
}

void on_each_rank(const Settings& settings, const std::function<void(Ranks&)>& program) {
  const auto run = [&](auto& comm) {
    Ranks ranks(comm);
    program(ranks);
  };
#ifdef LOCKSTEP_WITH_MPI
  if (settings.remote) {
    launch_mpi(run, {.timeout = settings.timeout});
    return;
  }
#endif
  launch(static_cast<int>(settings.world), run, {.timeout = settings.timeout});
}

}  // namespace lockstep::trainer
