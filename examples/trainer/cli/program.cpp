#include "trainer/cli/program.hpp"

#include <exception>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/core/pool.hpp"
#include "lockstep/kernels/cpu.hpp"
#include "trainer/cli/command_line.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/cli/config_file.hpp"
#include "trainer/cli/flags.hpp"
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

void run_command(std::vector<std::string> arguments) {
  if (arguments.empty()) {
    arguments = {"train", "--world", "4", "--zero", "2", "--micro-batch", "3"};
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
  set_num_threads(settings.machine.threads);
  kernels_in_use();  // A wrong LOCKSTEP_CPU fails here, before anything is read or written.
  find_command(command)->run(settings);
  watch_memory(settings);
}

}  // namespace

int run_program(std::span<char* const> arguments) {
  try {
    run_command({arguments.begin(), arguments.end()});
    return 0;
  } catch (const OptionError& error) {
    note("lockstep: ", error.what());
    return 2;
  } catch (const std::bad_alloc&) {
    note("lockstep: out of memory");
  } catch (const std::exception& error) {
    note("lockstep: ", error.what());
  }
  return 1;
}

}  // namespace lockstep::trainer
