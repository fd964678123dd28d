// `lockstep train`: what a process does before and after its ranks, which are in run/training.cpp.

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include "lockstep/plan/layouts.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/job/data.hpp"
#include "trainer/job/forecast.hpp"
#include "trainer/job/layout.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/report.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/run/run_folder.hpp"
#include "trainer/run/training.hpp"
#include "trainer/system/processes.hpp"
#include "trainer/system/signals.hpp"

namespace lockstep::trainer {
namespace {

void check_output_flags(const Settings& settings) {
  if (settings.out.empty() && (settings.resume || settings.save_every)) {
    refuse_call(settings.resume ? "--resume" : "--save-every",
                " needs --out, the folder that holds the checkpoints");
  }
  if (settings.resume && settings.overwrite) {
    refuse_call("--resume continues the run in --out, and --overwrite replaces it. Give one");
  }
}

void announce(const Job& job) {
  const Settings& settings = job.settings;
  note(job.model.description(), ": ", count_text(job.parameters), " parameters",
       job.trainable < job.parameters ? ", " + count_text(job.trainable) + " of them trained" : "");
  describe_data(job);
  const double epochs = static_cast<double>(settings.steps) / job.batches->steps_per_epoch();
  note(settings.steps, settings.steps == 1 ? " step of " : " steps of ", batch_text(settings), " (",
       fixed_text(epochs, epochs < 1 ? 2 : 1), " epochs), on ", placement_text(settings));
  if (constexpr double many_epochs = 5; epochs > many_epochs) {
    note("Warning: this run reads its data ", fixed_text(epochs, epochs < 10 ? 1 : 0),
         " times, so the model may learn it by heart. --epochs 3 is usually enough");
  }
  const std::size_t parts = job.batches->micro_batches(0).size();
  if (const std::size_t rounds = ceil_div(parts, data_parallel_ranks(settings));
      rounds < 3 * (settings.pipeline - 1)) {
    note("Each stage will be idle for ",
         fixed_text(100 * pipeline_bubble(settings.pipeline, rounds), 0),
         "% of a step. More micro-batches shrink that: lower --micro-batch or raise --batch");
  }
  if (parts < data_parallel_ranks(settings)) {
    note("Only ", parts * settings.pipeline * settings.tensor,
         " of the ranks will compute, as a step has no more micro-batches. ",
         "Lower --micro-batch or raise --batch");
  }
}

/// Makes every check that can be made before anything is allocated or removed.
void prepare(Run& run, const Settings& settings, Ranks& processes) {
  const bool first = processes.rank() == 0;
  if (first) {
    check_train_outputs(settings);
  }
  if (!settings.out.empty()) {
    run.folder.emplace(settings, processes);
  }
  const Budget budget = process_budget(settings, processes);
  const std::optional<Checkpoint> checkpoint = run.folder ? run.folder->checkpoint() : std::nullopt;
  run.resuming = checkpoint.has_value();
  run.job = make_job(checkpoint ? inherit_flags(settings, *checkpoint) : settings);

  if (run.folder) {
    if (first) {
      const ModelSource& model = run.job.model;
      run.folder->protect(run.job.settings, model.folder);
      if (!model.adapter.empty()) {
        run.folder->protect(run.job.settings, model.adapter);
        run.folder->protect(run.job.settings, model.weights);
      }
    }
    run.recipe = checkpoint ? continue_recipe(run.job, *checkpoint) : recipe_of(run.job);
  }
  fit_into(run.job, budget);
  if (run.folder) {
    run.job.settings.out = run.folder->path();
  }
  if (first && !settings.trace.empty()) {
    std::error_code ignored;
    std::filesystem::create_directories(settings.trace.parent_path(), ignored);
    run.trace.emplace(settings.trace);
  }
  announce(run.job);
  warn_of_missing_paths(run.job.settings, !run.job.model.weights.empty());
}

void conclude(Run& run, Summary& summary) {
  const Settings& settings = run.job.settings;
  summary.model = run.job.model.description();
  summary.parameters = run.job.parameters;
  summary.trainable = run.job.trainable;
  summary.rounds =
      ceil_div(run.job.batches->micro_batches(0).size(), data_parallel_ranks(settings));
  if (run.folder) {
    write_report(summary, settings);
    run.folder->report_set_aside();
  }
  if (summary.steps < settings.steps) {
    note("Stopped after step ", summary.steps,
         run.folder ? ", and saved. To go on, add --resume" : ". With no --out, nothing was saved");
  } else if (run.folder) {
    note("The model and ", run_files::report, " are in ", settings.out.string());
  }
  if (summary.skipped_steps > 0 && summary.skipped_steps == summary.steps) {
    note(
        "Warning: every step overflowed and was skipped, so the weights are unchanged. Try "
        "--precision bf16 or fp32");
  } else if (summary.skipped_steps > 0) {
    note(summary.skipped_steps, " of the ", summary.steps, " steps overflowed, and were skipped");
  }
  print_summary(summary, settings);
}

}  // namespace

void train_command(Settings& settings) {
  choose_backend(settings);
  check_output_flags(settings);
  Run run;
  on_each_process(settings, [&](Ranks& processes) { prepare(run, settings, processes); });

  catch_stop_signals();
  Summary summary;
  on_each_rank(run.job.settings, [&](Ranks& ranks) {
    Summary mine = train_rank(run, ranks);
    if (ranks.rank() == 0) {
      summary = std::move(mine);
    }
  });
  if (this_process().rank == 0) {
    conclude(run, summary);
  }
}

}  // namespace lockstep::trainer
