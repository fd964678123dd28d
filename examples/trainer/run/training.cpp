// What a rank does, from building its model to the closing sample. The loop itself is the
// library's, in lockstep/train/trainer.hpp.

#include "trainer/run/training.hpp"

#include <cmath>
#include <string>
#include <tuple>

#include "lockstep/train.hpp"
#include "trainer/job/closing_sample.hpp"
#include "trainer/job/forecast.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/job/validation.hpp"
#include "trainer/run/journal.hpp"

namespace lockstep::trainer {
namespace {

constexpr const char* divergence_advice = ". Try a lower --lr, or a longer --warmup";

TrainOptions train_options(const Run& run, const Path& out, std::optional<Journal>& journal) {
  const Settings& settings = run.job.settings;
  return {.steps = settings.steps,
          .stop_after = settings.stop_after,
          .schedule = Schedule{.lr = settings.lr,
                               .min_lr = settings.min_lr,
                               .warmup = settings.warmup,
                               .steps = settings.schedule == "cosine" ? settings.steps : 0},
          .clip = settings.clip,
          .held_out = run.job.validation.get(),
          .eval_every = settings.eval_every,
          .eval_batches = settings.eval_batches,
          .best = out.empty() ? out : out / run_files::best,
          .source = out,
          .checkpoints = out.empty() ? out : out / run_files::checkpoints,
          .save_every = settings.save_every.value_or(0),
          .keep = settings.keep_checkpoints,
          .notes = run.recipe,
          .check_data = false,  // `continue_recipe` has, before any memory was taken.
          .should_stop = stop_requested,
          .on_step =
              [&](const StepRecord& step) {
                journal->record(step);
                watch_memory(settings);
              },
          .before_save = [&journal] { journal->sync(); }};
}

std::size_t resume(Trainer& trainer, const Settings& settings, const Ranks& ranks) {
  const std::optional<Checkpoint> loaded = trainer.resume();
  if (!loaded) {
    fail("the checkpoints in ", settings.out.string(), " were removed while the run started");
  }
  if (ranks.rank() == 0) {
    for (const std::string& damage : loaded->skipped) {
      note(damage);
    }
    note("Resuming after step ", loaded->info.step, ", from ", loaded->path.string());
  }
  return loaded->info.step;
}

/// The summary's loss is over all the held-out data, which the run's last validation may not be.
void validate_whole(const Job& job, LanguageModel& model, const Ranks& ranks,
                    const TrainResult& result, Summary& summary) {
  const Batches& data = *job.validation;
  if (result.val_loss &&
      held_out_batches(data, job.settings.eval_batches) == held_out_batches(data)) {
    summary.val_loss = *result.val_loss;
  } else if (const std::optional<HeldOutLoss> whole =
                 held_out_loss(model, ranks, data, watched(data, ranks))) {
    summary.val_loss = whole->loss;
    if (!std::isfinite(whole->loss)) {
      fail("the validation loss is not finite after step ", result.step, divergence_advice);
    }
  } else {
    summary.interrupted = true;
    if (ranks.rank() == 0) {
      note("Validation was interrupted");
    }
  }
}

}  // namespace

Summary train_rank(Run& run, Ranks& ranks) {
  const Job& job = run.job;
  const Settings& settings = job.settings;
  const Path& out = settings.out;
  const bool first = ranks.rank() == 0;
  Summary summary;
  Meter meter(ranks, {.activities = !out.empty(), .trace = !settings.trace.empty()});
  const bool checkpoint_has_all = run.resuming && !settings.lora;
  const Replica replica(job, ranks, checkpoint_has_all ? Weights::unread : Weights::pretrained);
  LanguageModel& model = *replica.model;

  std::optional<Journal> journal;
  TrainOptions options = train_options(run, out, journal);
  if (job.validation && !run.resuming) {
    options.on_held_out_batch = watched(*job.validation, ranks, settings.eval_batches).on_batch;
  }
  Trainer trainer(model, *replica.optimizer, ranks, *job.batches, std::move(options));
  summary.resumed_from = run.resuming ? resume(trainer, settings, ranks) : 0;

  ranks.barrier();  // Every rank has its weights, so now an earlier run can go.
  if (first && run.folder) {
    run.folder->start();
  }
  journal.emplace(settings, summary.resumed_from, first);
  if (first && run.folder && run.folder->needs_config()) {
    if (settings.lora) {
      save_adapter_config(out, model, job.model.folder);
    } else {
      save_config(out, job.model.config, arithmetic_type(settings), job.model.folder);
    }
    if (!job.model.tokenizer && (settings.data.empty() || holds_text(settings.data))) {
      save_byte_tokenizer(out);
    }
  }
  meter.end_phase("start");

  TrainResult result;
  try {
    result = trainer.run();
  } catch (const Diverged& error) {
    fail(error.what(), divergence_advice);
  }
  const RankFigures figures{
      .bytes = {.memory = replica.optimizer->memory_bytes(), .sent = result.sent},
      .seconds = meter.end_phase("training").activities};
  journal->close(summary);
  summary.steps = result.step;
  summary.interrupted = result.interrupted;
  summary.best = result.best;

  if (!out.empty()) {
    save_pretrained(out, model, out);
    meter.end_phase("export");
  }
  if (!summary.interrupted && job.validation) {
    validate_whole(job, model, ranks, result, summary);
    meter.end_phase("last validation");
  }
  if (!summary.interrupted) {
    std::tie(summary.prompt, summary.continuation) = closing_sample(job, model, ranks);
    meter.end_phase("sample");
  }
  if (!settings.trace.empty() && !meter.write_trace(run.trace ? &*run.trace : nullptr) && first) {
    note("The trace has only the first events of each rank");
  }
  summary.add(meter.gather(figures), meter.phases());
  summary.threads = num_threads();
  return summary;
}

}  // namespace lockstep::trainer
