#include "trainer/run/training_run.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "lockstep/train/meter.hpp"
#include "lockstep/train/stop_signals.hpp"
#include "lockstep/train/task_pass.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/job/quiz.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/job/tasks.hpp"
#include "trainer/run/closing_sample.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

namespace {

constexpr const char* divergence_advice = ". Try a lower --lr, or a longer --warmup";

}  // namespace

std::size_t resume(Trainer& trainer, const Job& job, const RunFolder& folder, bool first) {
  const std::optional<Checkpoint> loaded = folder.record() ? trainer.resume() : std::nullopt;
  if (!loaded && folder.checkpoint()) {
    fail("the checkpoints in ", job.settings.out.path.string(),
         " were removed while the run started");
  }
  if (loaded && first) {
    std::for_each(loaded->skipped.begin(), loaded->skipped.end(), write_note);
    note("Resuming after step ", loaded->info.step, ", from ", loaded->path.string());
  }
  return loaded ? loaded->info.step : 0;
}

namespace {

TrainResult run_steps(Trainer& trainer, const Job& job, const Replica& replica, RunWriter& writer) {
  try {
    return trainer.run();
  } catch (const Diverged& error) {
    throw Diverged(concat(error.what(), divergence_advice));
  } catch (const DataFault& error) {
    const std::string out = job.settings.out.path.string();
    throw DataFault(concat(
        error.what(),
        out.empty()
            ? ""
            : concat(". No step is lost. Once that is mended, give --resume and --out ", out)));
  } catch (const CheckpointFailed& error) {
    // The model is a fraction of a checkpoint's size, so there may be room for that.
    try {
      replica.optimizer()->finish();
      writer.save_model(replica.module(), RunState::failed);
    } catch (const Error&) {
      throw error;
    }
    throw CheckpointFailed(concat(error.what(), ". The model of step ", writer.step(),
                                  " is saved in ", job.settings.out.path.string()));
  }
}

/// The summary's loss is over all the held-out data, which the run's last validation may not be.
void validate_whole(const Job& job, const Task& data, Module& model, const Ranks& ranks,
                    const TrainResult& result, RunSummary& summary) {
  const bool reads_all =
      held_out_batches(data, job.settings.loop.eval_batches) == held_out_batches(data);
  // A run that stops early has averaged its islands since.
  const bool is_current = job.settings.sync_every == 1 || result.step == job.settings.loop.steps;
  if (result.val_loss && is_current && !job.classifies() && reads_all) {
    summary.val_loss = *result.val_loss;
    summary.val_metrics = result.val_metrics;
  } else if (const std::optional<HeldOutLoss> whole = evaluate_job(job, data, model, ranks)) {
    summary.val_loss = whole->loss;
    summary.val_metrics = whole->metrics;
    if (!std::isfinite(whole->loss)) {
      throw Diverged(
          concat("the validation loss is not finite after step ", result.step, divergence_advice));
    }
    if (job.classifies()) {
      summary.labelling = {job.data.labels, *whole, summary.first_metrics};
    }
  } else {
    summary.interrupted = true;
    if (ranks.rank() == 0) {
      note("Validation was interrupted");
    }
  }
  if (!reads_all) {
    summary.first_metrics.clear();  // They are of other records.
  }
}

/// It multiplies in fp32, so that `eval --generate` of the saved model gives the same answers.
std::optional<ExactMatch> take_quiz(const Quiz& quiz, const Job& job, LanguageModel& model,
                                    const Ranks& ranks, std::size_t most_misses) {
  set_matmul(model, Matmul::fp32);
  std::optional<ExactMatch> match = quiz.score(job, model, ranks, most_misses);
  set_matmul(model, job.settings.build.matmul);
  return match;
}

}  // namespace

RunSummary run_training(const Job& job, const RunFolder& folder, RunWriter& writer,
                        TraceFile* trace, Ranks& ranks) {
  const Settings& settings = job.settings;
  const bool first = ranks.rank() == 0;
  const bool traces = !settings.out.trace.empty();
  Meter meter(ranks, {.activities = writer.saves(), .trace = traces});
  // A checkpoint has all the weights, except for those under adapters and DPO's reference.
  const bool scores_first = job.objective() == Objective::preferences && !job.reference_is_base();
  const Replica replica(job, ranks, !folder.checkpoint() || settings.adapts() || scores_first);
  Module& model = replica.module();
  const Tasks tasks(job, replica.teacher());
  if (scores_first && !tasks.score_reference(job, replica.model(), ranks)) {
    fail("stopped while the starting model scored the pairs, so no step was taken");
  }

  TrainOptions loop = settings.loop;
  loop.schedule = settings.schedule;
  loop.held_out = tasks.held_out.get();
  loop.maximize = job.classifies() && job.validation ? "accuracy" : "";
  loop.check_data = false;  // `starting_record` has, before any memory was taken.
  loop.should_stop = [] { return stop_requested() || pause_requested(); };
  if (job.validation && !folder.checkpoint()) {
    loop.on_held_out_batch = watched(job, ranks, loop.eval_batches).on_batch;
  }
  writer.connect(loop);
  const auto trainer_of = [&](auto& typed) {
    return Trainer(typed, *replica.optimizer(), ranks, *tasks.training, std::move(loop));
  };
  Trainer trainer =
      job.classifies() ? trainer_of(replica.classifier()) : trainer_of(replica.model());
  RunSummary summary{.resumed_from = resume(trainer, job, folder, first)};
  const std::optional<Quiz> quiz = job.classifies() ? std::nullopt : quiz_of_held_out(job);
  if (quiz && summary.resumed_from == 0) {
    summary.match_before = take_quiz(*quiz, job, replica.model(), ranks, 0);
  }
  writer.start(trainer, model, summary.resumed_from);
  meter.end_phase("start");

  const TrainResult result = run_steps(trainer, job, replica, writer);
  const RankFigures figures{.bytes = {.memory = replica.memory_bytes(), .sent = result.sent},
                            .seconds = meter.end_phase("training").activities};
  // A run that stops between DiLoCo's outer steps has its islands in the checkpoint by now. Its
  // model is their mean, and not the weights of the last outer step, which may be the untrained
  // ones.
  replica.optimizer()->finish();
  if (first) {
    writer.journal()->close(summary);
  }
  summary.steps = result.step;
  summary.interrupted = result.interrupted;
  summary.best = result.best;
  summary.last_was_validated = result.val_loss.has_value();

  if (writer.saves()) {
    writer.save_model(model,
                      result.step < settings.loop.steps ? RunState::stopped : RunState::finished);
    meter.end_phase("export");
  }
  if (!summary.interrupted && job.validation) {
    validate_whole(job, *tasks.held_out, model, ranks, result, summary);
    if (quiz && !summary.interrupted) {
      summary.match = take_quiz(*quiz, job, replica.model(), ranks, 5);
    }
    meter.end_phase("last validation");
  }
  if (!summary.interrupted && !job.classifies()) {
    std::tie(summary.prompt, summary.continuation) = closing_sample(job, replica.model(), ranks);
    meter.end_phase("sample");
  }
  if (traces && !meter.write_trace(trace) && first) {
    note("The trace has only the first events of each rank");
  }
  for (const RankFigures& rank : meter.gather(figures)) {
    summary.ranks.push_back(rank.bytes);
    summary.rank_seconds.push_back(rank.seconds);
    summary.peak_resident = std::max(summary.peak_resident, rank.peak_resident);
  }
  summary.phases = meter.phases();
  summary.threads = num_threads();
  return summary;
}

}  // namespace lockstep::trainer
