#include "ranks.hpp"

#include <algorithm>
#include <array>

#include "console.hpp"
#include "lockstep/comm/threads.hpp"
#include "processes.hpp"
#include "signals.hpp"

#ifdef LOCKSTEP_WITH_MPI
#include "lockstep/comm/mpi.hpp"
#endif

namespace lockstep::trainer {

void choose_backend(Settings& settings) {
  if (settings.backend.empty()) {
    settings.backend = started_by_mpirun() ? "mpi" : "threads";
  }
  if (settings.backend == "mpi") {
    join_mpi_job();
    const std::size_t count = this_process().count;
    if (settings.world.value_or(count) != count) {
      note("--world is ignored: under MPI the world is mpirun's, which is ", count);
    }
    settings.world = count;
  }
}

void on_each_process(const Settings& settings, const std::function<void()>& task) {
  if (settings.backend != "mpi") {
    task();
    return;
  }
  Settings patient = settings;  // Machines may read the data at very different speeds.
  patient.timeout = std::max(settings.timeout, Settings{}.timeout);
  on_each_rank(patient, [&](Ranks&) { task(); });
}

void on_each_rank(const Settings& settings, const std::function<void(Ranks&)>& program) {
  const auto run = [&](auto& comm) {
    Ranks ranks(comm.group());
    program(ranks);
  };
#ifdef LOCKSTEP_WITH_MPI
  if (settings.backend == "mpi") {
    launch_mpi(run, {.timeout = settings.timeout});
    return;
  }
#endif
  launch(static_cast<int>(settings.world.value_or(1)), run, {.timeout = settings.timeout});
}

bool agree_to_stop(Ranks& ranks) {
  std::array<std::int64_t, 1> votes{stop_requested() ? 1 : 0};
  ranks.group().tally(votes, Op::max, "whether to stop");
  return votes[0] != 0;
}

}  // namespace lockstep::trainer
