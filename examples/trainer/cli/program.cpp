#include "trainer/cli/program.hpp"

#include <exception>
#include <new>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/pool.hpp"
#include "lockstep/kernels/cpu.hpp"
#include "trainer/cli/command_line.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/cli/config_file.hpp"
#include "trainer/cli/flags.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/memory.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

/// The command line's flags, over those of its --config file.
Settings settings_of(const Call& call) {
  Settings typed = read_settings(call.flags);
  if (typed.config.empty()) {
    return typed;
  }
  const Flags filed = read_flags_file(typed.config, call.command);
  if (filed.empty()) {
    note(typed.config.string(), " sets no flag of ", call.command);
  }
  return read_settings(overlay(call.flags, filed));
}

void run_with(const std::string& command, Settings settings) {
  set_num_threads(settings.machine.threads);
  // A wrong LOCKSTEP_CPU fails here, before anything is read or written. The processes of --hosts
  // ask once they can tell each other.
  if (!is_worker()) {
    kernels_in_use();
  }
  find_command(command)->run(settings);
  watch_memory(settings);
}

void run_command(std::vector<std::string> arguments) {
  if (arguments.empty()) {
    arguments = {"train", "--world", "4", "--zero", "2", "--micro-batch", "3"};
  }
  if (arguments.front() == worker_argument) {
    if (const std::optional<Flags> flags = become_worker(arguments)) {
      run_with("train", read_settings(*flags));
    }
    return;
  }
  std::string command;
  Settings settings;
  try {
    const std::optional<Call> call = parse_command_line(arguments);
    if (!call) {
      return;
    }
    command = call->command;
    settings = settings_of(*call);
  } catch (const Error&) {
    if (started_by_mpirun()) {
      join_mpi_job();  // Every process has made this mistake, and only the first should say so.
    }
    throw;
  }
  run_with(command, std::move(settings));
}

int end_with(int status, const std::string& error) {
  if (is_worker()) {
    try {
      tell_ending(status, with_folder_name(error));
    } catch (const std::exception&) {
      return 1;  // The supervisor takes it for a crash.
    }
    return 0;  // At any other status, mpirun would kill the rest before they had cleaned up.
  }
  if (status != 0) {
    note("lockstep: ", error);
  }
  return status;
}

}  // namespace

int run_program(std::span<char* const> arguments) {
  try {
    run_command({arguments.begin(), arguments.end()});
    return end_with(0, "");
  } catch (const OptionError& error) {
    return end_with(2, error.what());
  } catch (const std::bad_alloc&) {
    return end_with(1, "out of memory");
  } catch (const std::exception& error) {
    return end_with(1, error.what());
  }
}

}  // namespace lockstep::trainer
