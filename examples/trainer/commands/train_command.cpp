// `lockstep train`. The run itself is in run/training_run.hpp.

#include <filesystem>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

#include "lockstep/core/pool.hpp"
#include "lockstep/kernels/cpu.hpp"
#include "lockstep/train/stop_signals.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/forecast/fit.hpp"
#include "trainer/hosts/fewer_ranks.hpp"
#include "trainer/hosts/job_copy.hpp"
#include "trainer/hosts/supervisor.hpp"
#include "trainer/hosts/uneven_hosts.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/job/make_job.hpp"
#include "trainer/report/json_text.hpp"
#include "trainer/report/run_report.hpp"
#include "trainer/run/announcement.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/run/recipe_changes.hpp"
#include "trainer/run/resume.hpp"
#include "trainer/run/training_run.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/processes.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {

namespace {

void conclude(const Job& job, RunFolder& folder, const RunSummary& summary) {
  const Settings& settings = job.settings;
  const std::string out = settings.out.path.string();
  const bool finished = summary.steps >= settings.loop.steps;
  if (!out.empty()) {
    folder.report_set_aside();
  }
  if (!finished) {
    note("Stopped after step ", summary.steps,
         out.empty() ? ". Nothing was saved"
                     : concat(". To go on, give ", is_worker() ? "--hosts, " : "",
                              "--resume and --out ", out));
  }
  if (summary.skipped_steps > 0 && summary.skipped_steps == summary.steps) {
    note("Warning: every step overflowed and was skipped, so the weights are unchanged. ",
         "Try --precision bf16 or fp32");
  } else if (summary.skipped_steps > 0) {
    note(summary.skipped_steps, " of the ", summary.steps, " steps overflowed, and were skipped");
  }
  if (!out.empty() && summary.steps > 0) {
    note_set_aside(write_report(folder.path(), job, summary));
  }
  if (!out.empty() && finished) {
    note("The model and ", run_files::report, " are in ", folder.path().string());
  }
  print(settings.out.json ? json_text(summary_json(job, summary)) + '\n'
                          : summary_text(job, summary));
}

}  // namespace

void train_command(Settings& settings) {
  if (!settings.machine.hosts.empty() && !is_worker()) {
    supervise(settings);
    return;
  }
  choose_backend(settings);
  OutputSettings& out = settings.out;
  std::optional<RunFolder> folder;
  std::unique_ptr<Staging> copied_files;  // In the other processes of --hosts.
  Job job;
  RunRecord record;
  std::optional<TraceFile> trace;  // In the first process alone.

  // Every check that can be made before anything is allocated or removed.
  on_each_process(settings, [&](Ranks& processes) {
    if (is_worker() && processes.rank() != 0) {
      memory_budget(settings, processes);
      JobCopy copy = receive_job(processes);
      job = std::move(copy.job);
      folder.emplace(copy.folder);
      copied_files = std::move(copy.files);
      return;
    }
    kernels_in_use();
    const MemoryLimit budget = memory_budget(settings, processes);
    if (out.path.empty() && !out.no_save && !out.resume) {
      out.path = new_run_folder(settings, processes);
      restart_with("out", out.path);
    }
    name_open_folder(out.path);
    folder.emplace(settings, processes);
    if (!out.path.empty()) {
      match_privacy(folder->path());
    }
    job = training_job(suited_to_remaining_hosts(
        out.resume ? resumed_settings(settings, folder->record(), folder->checkpoint())
                   : settings));
    fit_into(job, budget);
    record = starting_record(job, *folder);
    if (!folder->first()) {
      return;
    }
    if (!out.trace.empty()) {
      std::error_code ignored;
      std::filesystem::create_directories(out.trace.parent_path(), ignored);
      trace.emplace(out.trace);
    }
    announce_run(job);
    if (is_worker()) {
      send_job(job, *folder, processes);
    }
  });

  catch_stop_signals();
  tell_training();
  set_num_threads(job.settings.machine.threads);
  RunSummary summary;
  on_each_rank(job.settings, [&](Ranks& ranks) {
    const bool first = ranks.rank() == 0;
    if (is_worker()) {  // It has only this rank.
      suit_to_uneven_hosts(job, ranks);
    }
    RunWriter writer(job, *folder, first ? record : RunRecord(), ranks);
    try {
      RunSummary own = run_training(job, *folder, writer, trace ? &*trace : nullptr, ranks);
      if (first) {
        summary = std::move(own);
      }
    } catch (...) {
      writer.record_failure();
      throw;
    }
  });
  if (is_worker() && summary.interrupted && !stop_requested() && !out.path.empty()) {
    tell_paused();  // A machine has returned, or another process was told that its own shuts down.
  } else if (folder->first()) {
    conclude(job, *folder, summary);
  }
}

}  // namespace lockstep::trainer
