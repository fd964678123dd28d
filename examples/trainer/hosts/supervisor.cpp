#include "trainer/hosts/supervisor.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "lockstep/comm/launcher.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/train/stop_signals.hpp"
#include "trainer/cli/flags.hpp"
#include "trainer/hosts/attempt.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

void check_hosts_call(const Settings& settings) {
#ifndef LOCKSTEP_WITH_MPI
  refuse_call("--hosts needs MPI, but this program was built without it. Install Open MPI, and ",
              "build again");
#endif
  if (const std::optional<Launcher> launcher = find_launcher();
      launcher && launcher->processes > 1) {
    refuse_call("--hosts runs mpirun itself. Start the command once, without mpirun or srun");
  }
  check_output_options(settings);
  if (settings.gave("world")) {
    refuse_call("--hosts and --world both say how many ranks there are. For more on one machine, ",
                "repeat its name");
  }
  if (settings.sharding.no_sync) {
    refuse_call("under --no-sync the weights would depend on which hosts are lost. Give --islands ",
                settings.machine.host_replicas, ", which sends as little");
  }
  const std::size_t needed = settings.layout.pipeline * settings.layout.tensor;
  if (const std::size_t listed = settings.machine.hosts.size(); listed % needed != 0) {
    refuse_call("--pipeline and --tensor need a multiple of ", needed,
                " processes, but --hosts lists ", listed);
  }
  if (::geteuid() == 0 && std::getenv("OMPI_ALLOW_RUN_AS_ROOT") == nullptr) {
    refuse_call("mpirun refuses to run as root. Use another user, or set OMPI_ALLOW_RUN_AS_ROOT=1 ",
                "and OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1");
  }
  std::vector<Path> inputs = settings.data;
  inputs.insert(inputs.end(), {settings.reading.validation, settings.reading.chat_template});
  for (const Path& input : inputs) {
    if (std::error_code ignored; std::filesystem::is_other(input, ignored)) {
      refuse_call(input.string(), " is a pipe or a device, but --hosts needs a file to send");
    }
  }
}

/// It changes whenever the run has saved progress.
Path newest_checkpoint(const Flags& flags) {
  const Path out = read_settings(flags).out.path;
  const std::optional<Checkpoint> newest =
      out.empty() ? std::nullopt : find_checkpoint(last_run_in(out) / run_files::checkpoints);
  return newest ? newest->path : Path();
}

std::string resume_advice(const Flags& flags) {
  return flags.contains("resume")
             ? ". To go on, give --hosts, --resume and --out " + flags.at("out").back()
             : "";
}

}  // namespace

void supervise(const Settings& settings) {
  constexpr int most_breaks = 3;
  check_hosts_call(settings);
  // A lost process must be noticed before the others give up waiting for it.
  const double silence = std::clamp(settings.machine.timeout / 2, 1.0, 20.0);
  Roster roster(settings.machine.hosts, silence);
  catch_stop_signals();

  Flags flags = settings.given;
  Path checkpoint;
  int breaks = 0;  // Since that checkpoint, apart from those that a lost machine explains.
  for (std::vector<std::string> hosts = roster.roll_call(); !stop_requested();) {
    const Outcome outcome = attempt_run(hosts, flags, roster, silence);
    // A machine that comes back short of memory or disk must not end a run that did without it.
    if (outcome.refused && roster.dismiss_returned(outcome.cause)) {
      hosts = roster.roll_call();
      continue;
    }
    if (outcome.kind == Outcome::Kind::ended) {
      if (outcome.status == 2) {
        refuse_call(outcome.cause);
      }
      if (outcome.status != 0) {
        fail(outcome.cause);
      }
      return;
    }
    if (stop_requested()) {
      break;
    }
    const bool broken = outcome.kind == Outcome::Kind::broken;
    if (broken) {
      note("The run was interrupted: ", outcome.cause);
    }
    if (const Path newest = newest_checkpoint(flags); newest != checkpoint) {
      checkpoint = newest;
      breaks = 0;
      roster.trust_returned();
    }
    const std::size_t before = hosts.size();
    hosts = roster.roll_call();
    if (broken && hosts.size() >= before && ++breaks == most_breaks) {
      if (!roster.dismiss_returned(outcome.cause)) {
        fail("the run broke ", most_breaks, " times with no checkpoint in between. The last time, ",
             outcome.cause, resume_advice(flags));
      }
      breaks = 0;
      hosts = roster.roll_call();
    }
    note("Starting again on ", hosts.size(), " of the ", settings.machine.hosts.size(),
         " processes");
  }
  note("Stopped", flags.contains("resume") ? resume_advice(flags) : ". Nothing was saved");
}

}  // namespace lockstep::trainer
