#pragma once

// A whole run, from building the model to the closing sample. The loop itself is `Trainer`.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>

#include "lockstep/optim/schedule.hpp"
#include "lockstep/train/meter.hpp"
#include "lockstep/train/trainer.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/run/announcement.hpp"
#include "trainer/run/closing_sample.hpp"
#include "trainer/run/journal.hpp"
#include "trainer/run/model_files.hpp"
#include "trainer/run/recipe.hpp"
#include "trainer/run/run_folder.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

struct RunOptions {
  nlohmann::json config = nlohmann::json::object();  ///< More options for the run's record.
  bool check_data = true;  ///< Whether a resume refuses a checkpoint of other data.
  std::function<void(const StepRecord&)> on_step{};  ///< Called on every rank.
};

/// Each process makes one, before its ranks start. The job and the folder must outlive it.
class TrainingRun {
 public:
  /// Refuses a run that would replace its own inputs, or resume a checkpoint of another model, data
  /// or recipe. Then it announces the run.
  TrainingRun(const Job& job, RunFolder& folder, RunOptions options = {})
      : job_(job), folder_(folder), options_(std::move(options)) {
    batches_of(job.batches);
    if (job.trainable == 0) {
      fail("TrainingRun needs a job from make_job, but this one trains nothing");
    }
    if (folder.first_ && saves()) {
      folder.protect(job.options, job.model.folder);
      if (!job.model.adapter.empty()) {
        folder.protect(job.options, job.model.adapter);
        folder.protect(job.options, job.model.weights);
      }
    }
    if (saves()) {
      record_ = record_of(job, folder.path());
      options_.config.update(record_.config);
      record_.config = options_.config;
    }
    if (folder.record()) {
      continue_record(*folder.record());
    }
    if (!folder.first_) {
      return;
    }
    if (!job.options.trace.empty()) {
      std::error_code ignored;
      std::filesystem::create_directories(job.options.trace.parent_path(), ignored);
      trace_.emplace(job.options.trace);
    }
    announce_run(job);
  }

  /// One rank's whole life, which every rank must call once. It resumes, trains until the last step
  /// or `stop_requested`, saves the model, validates it and draws a sample.
  void train(Ranks ranks) {
    RankState state{.first = ranks.rank() == 0, .out = saves() ? folder_.files() : ""};
    try {
      train_and_save(ranks, state);
    } catch (...) {
      if (state.journal && saves()) {
        record_failure(state);
      }
      throw;
    }
  }

  /// In the process of rank 0, once `train` has returned there.
  const RunSummary& summary() const { return summary_; }

 private:
  static constexpr const char* divergence_advice = ". Try a lower --lr, or a longer --warmup";

  struct RankState {
    bool first = false;
    std::filesystem::path out;  ///< Where the run's files are now.
    bool has_checkpoint = false;
    std::size_t step = 0;
    Trainer* trainer = nullptr;
    std::optional<Journal> journal{};  ///< On the first rank, once the run has started.
  };

  bool saves() const { return !folder_.path().empty(); }
  bool is_replacing(const RankState& state) const { return state.out != folder_.path() / ""; }

  /// With no trained weights at stake, a job that is not the recorded one is simply a new run.
  void continue_record(const RunRecord& before) {
    const JobOptions& options = job_.options;
    const std::optional<Checkpoint>& saved = folder_.checkpoint();
    std::error_code ignored;
    // The run's own folder has the config and the tokenizer, so the first one need not still exist.
    if (!options.lora && before.identity.contains("first_weights") &&
        std::filesystem::equivalent(job_.model.folder, folder_.files(), ignored)) {
      record_.identity["first_weights"] = before.identity["first_weights"];
    }
    const RecipeChanges changes(job_, before, record_);
    const std::string obstacle = changes.obstacle(options_.check_data);
    if (saved && !obstacle.empty()) {
      fail("cannot resume ", with_folder_name(saved->path, options.out), ": ", obstacle,
           ". For a new run, give another --out");
    }
    const auto best = BestRecord::read(folder_.files() / run_files::best);
    if (!obstacle.empty() && best && best->best.step > 0) {
      fail("cannot resume the run in ", options.out.string(), ": ",
           before.config.empty() ? "it has no checkpoint, and no record of its options" : obstacle,
           ". Its best/ has the weights of step ", best->best.step,
           ". For a new run, give another --out, or --overwrite");
    }
    if (folder_.first_ && !saved) {
      note("There is no checkpoint in ", options.out.string(), " to resume, so ",
           obstacle.empty() ? "the run starts again" : "a new run starts");
    }
    if (!obstacle.empty()) {
      folder_.forget_run();
      return;
    }
    if (folder_.first_) {
      changes.note_the_rest(options_.check_data);
    }
    record_.step = saved ? saved->info.step : 0;
    record_.model_step = before.model_step;
    record_.best = before.best;
  }

  void train_and_save(Ranks& ranks, RankState& state) {
    const JobOptions& options = job_.options;
    const bool first = state.first;
    state.has_checkpoint = folder_.checkpoint().has_value();
    RunSummary summary = blank_summary();
    Meter meter(ranks, {.activities = saves(), .trace = !options.trace.empty()});
    // A checkpoint has all the weights, except for those under adapters.
    const Replica replica(job_, ranks, !state.has_checkpoint || options.lora);
    LanguageModel& model = replica.model();

    TrainOptions loop = train_options(ranks, state);
    if (job_.validation && !state.has_checkpoint) {
      loop.on_held_out_batch = watched(job_, ranks, loop.eval_batches).on_batch;
    }
    Trainer trainer(model, *replica.optimizer(), ranks, *job_.batches, std::move(loop));
    state.trainer = &trainer;
    state.step = summary.resumed_from = folder_.record() ? resume(trainer, state) : 0;

    ranks.barrier();  // Every rank has its weights, so the folder may change.
    if (first && saves()) {
      folder_.start(record_);
      save_configuration(job_, model, state.out, folder_.record().has_value());
      folder_.report_set_aside();
    }
    if (first) {
      state.journal.emplace(job_, state.out, summary.resumed_from);
    }
    meter.end_phase("start");

    const TrainResult result = run_steps(trainer, model, ranks, state);
    const RankFigures figures{
        .bytes = {.memory = replica.optimizer()->memory_bytes(), .sent = result.sent},
        .seconds = meter.end_phase("training").activities};
    if (first) {
      state.journal->close(summary);
    }
    summary.steps = result.step;
    summary.interrupted = result.interrupted;
    summary.best = result.best;
    summary.last_was_validated = result.val_loss.has_value();

    if (saves()) {
      save_model(model, ranks, state,
                 result.step < options.steps ? RunState::stopped : RunState::finished);
      meter.end_phase("export");
    }
    if (!summary.interrupted && job_.validation) {
      validate_whole(model, ranks, result, summary);
      meter.end_phase("last validation");
    }
    if (!summary.interrupted) {
      std::tie(summary.prompt, summary.continuation) = closing_sample(job_, model, ranks);
      meter.end_phase("sample");
    }
    if (!options.trace.empty() && !meter.write_trace(trace_ ? &*trace_ : nullptr) && first) {
      note("The trace has only the first events of each rank");
    }
    for (const RankFigures& rank : meter.gather(figures)) {
      summary.ranks.push_back(rank.bytes);
      summary.rank_seconds.push_back(rank.seconds);
      summary.peak_resident = std::max(summary.peak_resident, rank.peak_resident);
    }
    if (first) {
      summary.phases = meter.phases();
      summary.threads = num_threads();
      summary_ = std::move(summary);
      conclude();
    }
  }

  TrainResult run_steps(Trainer& trainer, const LanguageModel& model, Ranks& ranks,
                        RankState& state) {
    try {
      return trainer.run();
    } catch (const Diverged& error) {
      throw Diverged(concat(error.what(), divergence_advice));
    } catch (const CheckpointFailed& error) {
      // The model is a fraction of a checkpoint's size, so there may be room for that.
      try {
        save_model(model, ranks, state, RunState::failed);
      } catch (const Error&) {
        throw error;
      }
      throw CheckpointFailed(concat(error.what(), ". The model of step ", state.step,
                                    " is saved in ", job_.options.out.string()));
    }
  }

  /// Before the first step, there is nothing of the run's own to save.
  void save_model(const LanguageModel& model, Ranks& ranks, RankState& state, RunState ending) {
    if (state.step > 0) {
      save_pretrained(state.out, model, state.out);
    }
    if (state.first) {
      record_.state = ending;
      record_.step = record_.model_step = state.step;
      write_record(state.out, record_);
    }
    if (state.step > 0) {
      take_over(ranks, state);
    }
  }

  /// The run has weights of its own, so what the folder held before can go.
  void take_over(Ranks& ranks, RankState& state) {
    if (!is_replacing(state)) {
      return;
    }
    state.out = folder_.path() / "";
    if (state.first) {
      trainer::take_over(state.out);
      state.journal->move_to(state.out);
      folder_.report_set_aside();
    }
    ranks.barrier();
    state.trainer->relocate(state.out / run_files::checkpoints, state.out / run_files::best,
                            state.out);
  }

  /// The fault that is on its way up matters more than one in recording it.
  void record_failure(const RankState& state) {
    if (is_replacing(state)) {
      note("The run failed, so what ", job_.options.out.string(), " held before is still there");
    }
    record_.state = RunState::failed;
    record_.step = state.step;
    try {
      if (current_run(state.out) == state.out) {
        write_record(state.out, record_);
      }
    } catch (const Error& error) {
      note("The failure could not be recorded: ", error.what());
    }
  }

  RunSummary blank_summary() const {
    return {.options = job_.options,
            .model_name = job_.model.name,
            .model = job_.model.description(),
            .data_name = job_.data.before_split.name(),
            .held_out = job_.conversations() ? job_.data.held_out.examples.size()
                                             : job_.data.held_out.tokens.size(),
            .conversations = job_.conversations(),
            .parameters = job_.parameters,
            .trainable = job_.trainable,
            .rounds = ceil_div(job_.batches->micro_batches(0).size(),
                               job_.options.data_parallel_ranks())};
  }

  TrainOptions train_options(Ranks& ranks, RankState& state) {
    const JobOptions& options = job_.options;
    const auto on_step = [this, &ranks, &state](const StepRecord& step) {
      state.step = step.number;
      if (state.has_checkpoint && step.number > 0) {
        take_over(ranks, state);
      }
      if (state.journal) {
        state.journal->record(step);
      }
      if (options_.on_step) {
        options_.on_step(step);
      }
    };
    const auto on_validation = [this, &state](const TrainResult& result) {
      if (state.journal && saves()) {
        state.journal->complete(result);
        record_.best = result.best;
        write_record(state.out, record_);
      }
    };
    const auto before_save = [&state] {
      state.has_checkpoint = true;  // Or else the run ends.
      if (state.journal) {
        state.journal->sync();
      }
    };
    const std::filesystem::path& out = state.out;
    return {
        .steps = options.steps,
        .stop_after = options.stop_after,
        .schedule = Schedule{.lr = options.lr.value(),
                             .min_lr = options.min_lr.value(),
                             .warmup = options.warmup.value(),
                             .steps = options.schedule == ScheduleKind::cosine ? options.steps : 0},
        .clip = options.clip,
        .held_out = job_.validation.get(),
        .eval_every = options.eval_every,
        .eval_batches = options.eval_batches.value_or(0),
        .best = out.empty() ? out : out / run_files::best,
        .source = out,
        .checkpoints = out.empty() ? out : out / run_files::checkpoints,
        .save_every = options.save_every,
        .keep = options.keep_checkpoints,
        .check_data = false,  // The constructor has, before any memory was taken.
        .should_stop = stop_requested,
        .on_step = on_step,
        .on_validation = on_validation,
        .before_save = before_save};
  }

  std::size_t resume(Trainer& trainer, const RankState& state) const {
    const JobOptions& options = job_.options;
    const std::optional<Checkpoint> loaded = trainer.resume();
    if (!loaded && state.has_checkpoint) {
      fail("the checkpoints in ", options.out.string(), " were removed while the run started");
    }
    if (loaded && state.first) {
      for (const std::string& damage : loaded->skipped) {
        note(with_folder_name(damage, options.out));
      }
      note("Resuming after step ", loaded->info.step, ", from ",
           with_folder_name(loaded->path, options.out));
    }
    return loaded ? loaded->info.step : 0;
  }

  /// The summary's loss is over all the held-out data, which the run's last validation may not be.
  void validate_whole(LanguageModel& model, const Ranks& ranks, const TrainResult& result,
                      RunSummary& summary) const {
    const Batches& data = *job_.validation;
    if (result.val_loss &&
        held_out_batches(data, job_.options.eval_batches.value_or(0)) == held_out_batches(data)) {
      summary.val_loss = *result.val_loss;
    } else if (const std::optional<HeldOutLoss> whole = evaluate_job(job_, model, ranks)) {
      summary.val_loss = whole->loss;
      if (!std::isfinite(whole->loss)) {
        throw Diverged(concat("the validation loss is not finite after step ", result.step,
                              divergence_advice));
      }
    } else {
      summary.interrupted = true;
      if (ranks.rank() == 0) {
        note("Validation was interrupted");
      }
    }
  }

  void conclude() {
    const JobOptions& options = job_.options;
    if (saves()) {
      folder_.report_set_aside();
    }
    if (summary_.steps < options.steps) {
      note("Stopped after step ", summary_.steps,
           saves() ? ". To go on, give --resume and --out " + options.out.string()
                   : ". Nothing was saved");
    }
    if (summary_.skipped_steps > 0 && summary_.skipped_steps == summary_.steps) {
      note("Warning: every step overflowed and was skipped, so the weights are unchanged. ",
           "Try --precision bf16 or fp32");
    } else if (summary_.skipped_steps > 0) {
      note(summary_.skipped_steps, " of the ", summary_.steps,
           " steps overflowed, and were skipped");
    }
  }

  const Job& job_;
  RunFolder& folder_;
  RunOptions options_;
  RunRecord record_;                // Only the first rank changes it.
  std::optional<TraceFile> trace_;  // In the first process alone.
  RunSummary summary_;
};

}  // namespace lockstep::trainer
