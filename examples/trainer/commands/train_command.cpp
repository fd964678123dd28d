// `lockstep train`. The run itself is in run/training_run.hpp.

#include <optional>
#include <utility>

#include "trainer/cli/commands.hpp"
#include "trainer/job/from_flags.hpp"
#include "trainer/report/run_report.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/run/resume.hpp"
#include "trainer/run/training_run.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/memory.hpp"
#include "trainer/system/processes.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {

namespace {

void show_run(const RunSummary& summary, const Path& folder, bool json) {
  if (!folder.empty() && summary.steps > 0) {
    note_set_aside(write_report(folder, summary));
  }
  if (!folder.empty() && summary.steps >= summary.options.steps) {
    note("The model and ", run_files::report, " are in ", folder.string());
  }
  print(json ? json_text(summary_json(summary)) + '\n' : summary_text(summary));
}

}  // namespace

void train_command(Settings& settings) {
  choose_backend(settings);
  if (settings.no_save && (!settings.out.empty() || settings.resume || settings.save_every != 0)) {
    refuse_call("--no-save writes nothing, so it cannot go with --out, --resume or --save-every");
  }
  std::optional<RunFolder> folder;
  Job job;
  std::optional<TrainingRun> run;

  // Every check that can be made before anything is allocated or removed.
  on_each_process(settings, [&](Ranks& processes) {
    if (settings.out.empty() && !settings.no_save && !settings.resume) {
      settings.out = new_run_folder(settings, processes);
    }
    name_open_folder(settings.out);
    folder.emplace(settings, inputs_of(settings), processes);
    if (!settings.out.empty()) {
      match_privacy(folder->path());
    }
    const MemoryLimit budget = memory_budget(settings, this_process().on_this_machine, processes);
    Settings flags = settings.resume
                         ? resumed_settings(settings, folder->record(), folder->checkpoint())
                         : settings;
    job = training_job(flags);
    RunOptions options = run_options(flags, job, folder->record());
    options.on_step = [&](const StepRecord&) { watch_memory(settings); };
    const JobForecast expected = fit_into(job, budget);
    watch_memory(settings, expected.peak - expected.resident);
    run.emplace(job, *folder, std::move(options));
    if (!job.model.weights.empty() && flags.data.empty()) {
      note("Warning: there is no --data, so the model will learn Lockstep's own C++ sources");
    }
  });

  catch_stop_signals();
  on_each_rank(settings, [&](Ranks& ranks) { run->train(ranks); });
  if (this_process().rank == 0) {
    show_run(run->summary(), folder->path(), settings.json);
  }
}

}  // namespace lockstep::trainer
