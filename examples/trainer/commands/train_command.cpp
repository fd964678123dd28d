// `lockstep train`: everything around the loop, which is in training.cpp.

#include <algorithm>
#include <cmath>
#include <optional>
#include <system_error>
#include <tuple>
#include <utility>

#include "trainer/cli/commands.hpp"
#include "trainer/job/forecast.hpp"
#include "trainer/job/inference.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/report.hpp"
#include "trainer/report/trace.hpp"
#include "trainer/run/run_folder.hpp"
#include "trainer/run/training.hpp"
#include "trainer/system/processes.hpp"
#include "trainer/system/signals.hpp"

namespace lockstep::trainer {
namespace {

/// What a process prepares for its ranks. Only the first has the folder and the trace.
struct Run {
  Job job;
  Recipe recipe;
  bool resuming = false;
  std::optional<RunFolder> folder;
  std::optional<detail::AtomicFile> trace;
};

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
  note("Data: ", count_text(job.train.size()), " tokens in ", job.train.name(), ", and ",
       count_text(job.held_out.size()), " held out");
  note(settings.steps, " steps of ", settings.batch, " x ", settings.context, " tokens, on ",
       placement_text(settings));
  const std::size_t parts = ceil_div(settings.batch, settings.micro_batch);
  if (parts < settings.world) {
    note("Only ", parts, " of the ranks will compute, as a step has no more micro-batches. ",
         "Lower --micro-batch or raise --batch");
  }
}

/// Makes every check that can be made before anything is allocated or removed.
void prepare(Run& run, const Settings& settings, Ranks& processes) {
  const bool first = processes.rank() == 0;
  if (first && !settings.out.empty()) {
    run.folder.emplace(settings);
  }
  const Budget budget = process_budget(settings, processes);  // Also waits for the lock.
  const std::optional<Checkpoint> checkpoint = checkpoint_to_resume(settings);
  run.resuming = checkpoint.has_value();
  run.job = make_job(checkpoint ? inherit_flags(settings, *checkpoint) : settings);

  std::error_code ignored;
  if (!checkpoint && std::filesystem::equivalent(run.job.model.folder, settings.out, ignored)) {
    refuse_call("--out is the folder of --model, which a failed run would lose. Give another");
  }
  if (!settings.out.empty()) {
    run.recipe = checkpoint ? continue_recipe(run.job, *checkpoint) : recipe_of(run.job);
  }
  fit_into(run.job, budget);
  if (first && !settings.trace.empty()) {
    std::filesystem::create_directories(settings.trace.parent_path(), ignored);
    run.trace.emplace(settings.trace);
  }
  announce(run.job);
}

void validate(Replica& replica, Summary& summary) {
  const std::optional<double> loss = held_out_loss(replica, replica.job.held_out.size() - 1);
  if (loss && !std::isfinite(*loss)) {
    fail("the validation loss is not finite after step ", summary.steps,
         ". Try a lower --lr, or a longer --warmup");
  }
  summary.val_loss = loss.value_or(unknown);
  summary.interrupted = !loss;
  if (!loss && replica.is_first()) {
    note("Validation was interrupted");
  }
}

/// One rank's whole life. The summary is complete on the first.
Summary train_rank(Run& run, Ranks& ranks) {
  const Job& job = run.job;
  const Settings& settings = job.settings;
  Summary summary;
  Meter meter(settings, ranks);
  Replica replica(job, ranks, run.resuming ? Weights::unread : Weights::pretrained);
  Checkpoints checkpoints(replica, run.recipe);
  summary.resumed_from = run.resuming ? checkpoints.load() : 0;

  ranks.barrier();  // Every rank has its weights, so now an earlier run can go.
  const bool starts_folder = replica.is_first() && run.folder && !run.resuming;
  if (starts_folder) {
    run.folder->clear();
  }
  Journal journal(settings, summary.resumed_from, replica.is_first());
  if (starts_folder) {
    save_config(settings.out, job.model.config, arithmetic_type(settings), job.model.folder);
  }

  meter.begin_steps();
  const Ending ending = run_steps(replica, summary.resumed_from, checkpoints, journal, meter);
  meter.end_steps(replica.optimizer->memory_bytes());
  journal.close(summary);
  summary.steps = ending.step;
  summary.interrupted = ending.interrupted;

  if (!settings.out.empty()) {
    save_pretrained(settings.out, *replica.model, settings.out);
    meter.end_phase("export");
  }
  if (!summary.interrupted && !job.held_out.empty()) {
    validate(replica, summary);
    meter.end_phase("validation");
  }
  if (!summary.interrupted) {
    std::tie(summary.prompt, summary.continuation) = closing_sample(replica);
    meter.end_phase("sample");
  }
  if (!settings.trace.empty()) {
    write_trace(settings, ranks, run.trace ? &run.trace->file() : nullptr);
  }
  meter.collect(summary);
  return summary;
}

void conclude(Run& run, Summary& summary) {
  const Settings& settings = run.job.settings;
  summary.model = run.job.model.description();
  summary.parameters = run.job.parameters;
  summary.trainable = run.job.trainable;
  if (run.trace) {
    run.trace->commit();
  }
  if (run.folder) {
    write_report(summary, settings);
  }
  if (summary.steps < settings.steps) {
    note("Stopped after step ", summary.steps,
         run.folder ? ", and saved. To go on, add --resume" : ". With no --out, nothing was saved");
  } else if (run.folder) {
    note("The model and ", report_name, " are in ", settings.out.string());
  }
  summary.peak_resident = std::max(summary.peak_resident, detail::peak_resident_memory());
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
