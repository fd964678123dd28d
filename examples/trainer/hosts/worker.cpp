#include "trainer/hosts/worker.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "trainer/hosts/lifeline.hpp"
#include "trainer/hosts/mpirun.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

constexpr double heartbeat_seconds = 0.25;

bool supervised = false;
Lifeline* to_supervisor = nullptr;  // Never freed, since its thread runs until the process ends.
std::atomic<bool> pausing = false;
bool told_ending = false;

/// On a thread of its own, so that a long step, download or save is not silence.
[[noreturn]] void send_heartbeats(int to_mpirun, std::size_t rank) {
  const std::string beat = concat(report_mark, rank, '\n');
  while (::write(to_mpirun, beat.data(), beat.size()) > 0) {
    std::this_thread::sleep_for(std::chrono::duration<double>(heartbeat_seconds));
  }
  std::_Exit(EXIT_FAILURE);
}

/// A first process that has lost its supervisor must not go on holding the folder.
[[noreturn]] void follow_orders() {
  while (!to_supervisor->closed()) {
    if (const std::optional<Json> order = to_supervisor->receive(60); order && *order == "stop") {
      std::raise(SIGTERM);
    } else if (order) {
      pausing = true;
    }
  }
  std::_Exit(EXIT_FAILURE);
}

void tell_supervisor(const Json& news) {
  if (to_supervisor != nullptr && !told_ending) {
    to_supervisor->send(news);
  }
}

}  // namespace

std::string source_hash();  // embed.cmake writes it.

const std::string& program_version() {
  static const std::string version =
      "version " LOCKSTEP_VERSION ", build " + source_hash().substr(0, 8);
  return version;
}

std::optional<Flags> become_worker(const std::vector<std::string>& arguments) {
  if (arguments.size() == 1) {
    print(concat(report_mark, program_version(), '\n'));
    return std::nullopt;
  }
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // Even a frozen process ends with MPI's daemon.
  const int to_mpirun = ::dup(STDOUT_FILENO);
  Flags flags;
  if (arguments[1] != "other") {
    Lifeline lifeline = Lifeline::connect(arguments[1]);
    while (flags.empty() && !lifeline.closed()) {
      flags = lifeline.receive(60).value_or(Json::object()).get<Flags>();
    }
    to_supervisor = new Lifeline(std::move(lifeline));
    std::thread(follow_orders).detach();
  }
  supervised = true;
  join_mpi_job();
  if ((this_process().rank == 0) != (to_supervisor != nullptr)) {
    fail("mpirun did not put rank 0 on the first of --hosts, which has the files. Unset the ",
         "OMPI_MCA_rmaps variables");
  }
  // Not before, so that processes which cannot reach each other are noticed too.
  std::thread(send_heartbeats, to_mpirun, this_process().rank).detach();
  flags["backend"] = {"mpi"};
  return flags;
}

bool is_worker() {
  return supervised;
}

void restart_with(const std::string& flag, const std::string& value) {
  tell_supervisor({{"restart_with", Flags{{flag, {value}}}}});
}

void tell_training() {
  tell_supervisor("training");
}

bool pause_requested() {
  return pausing;
}

void tell_paused() {
  tell_supervisor("paused");
  told_ending = true;
}

void tell_ending(int status, const std::string& error) {
  tell_supervisor({{"status", status}, {"error", error}});
  told_ending = true;
}

}  // namespace lockstep::trainer
