// The lockstep program. To see how it trains, start at commands/train_command.cpp.

#include <malloc.h>

#include <csignal>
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
#include "trainer/system/console.hpp"
#include "trainer/system/memory.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

/// Of two flags that exclude each other, one that is typed takes the place of one in the file.
void drop_alternatives(const Flags& typed, Flags& filed) {
  const auto drop = [&](const char* given, const char* other) {
    const auto found = typed.find(given);
    if (found != typed.end() && found->second.back() != "false" && found->second.back() != "0") {
      filed.erase(other);
    }
  };
  for (const auto& [one, other] : {std::pair{"steps", "epochs"},
                                   {"val", "val-fraction"},
                                   {"resume", "overwrite"},
                                   {"out", "no-save"},
                                   {"text-column", "prompt-column"},
                                   {"text-column", "answer-column"},
                                   {"messages-column", "text-column"},
                                   {"messages-column", "prompt-column"},
                                   {"messages-column", "answer-column"}}) {
    drop(one, other);
    drop(other, one);
  }
}

/// The command line's flags, over those of its --config file.
Settings settings_of(Call call) {
  const Settings typed = read_settings(call.flags);
  if (!typed.config.empty()) {
    Flags filed = read_config_file(typed.config, call.command);
    if (filed.empty()) {
      note(typed.config.string(), " sets no flag of ", call.command);
    }
    drop_alternatives(call.flags, filed);
    call.flags.merge(filed);
  }
  return read_settings(call.flags);
}

void run_program(std::vector<std::string> arguments) {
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
  set_num_threads(settings.threads);
  kernels_in_use();  // A wrong LOCKSTEP_CPU fails here, before anything is read or written.
  find_command(command)->run(settings);
  watch_memory(settings);
}

}  // namespace
}  // namespace lockstep::trainer

int main(int count, char** arguments) {
  using namespace lockstep::trainer;
#ifdef M_TRIM_THRESHOLD
  // By default each thread may keep 64 MiB that reading the data has freed, which no plan foresees.
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails, and names its file.
  try {
    run_program({arguments + 1, arguments + count});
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
