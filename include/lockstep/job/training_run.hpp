#pragma once

// A whole run, from building the model to the closing sample. The loop itself is `Trainer`.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>

#include "lockstep/io/byte_tokenizer.hpp"
#include "lockstep/job/detail/announcement.hpp"
#include "lockstep/job/detail/closing_sample.hpp"
#include "lockstep/job/detail/journal.hpp"
#include "lockstep/job/detail/recipe.hpp"
#include "lockstep/job/replica.hpp"
#include "lockstep/job/run_folder.hpp"
#include "lockstep/optim/schedule.hpp"
#include "lockstep/train/meter.hpp"
#include "lockstep/train/trainer.hpp"

namespace lockstep {

struct RunOptions {
  std::map<std::string, std::string> notes{};  ///< For each checkpoint to keep.
  bool check_data = true;  ///< Whether a resume refuses a checkpoint of other data.
  std::function<void(const StepRecord&)> on_step{};  ///< Called on every rank.
};

/// Each process makes one, before its ranks start. The job and the folder must outlive it.
class TrainingRun {
 public:
  /// Refuses a run that would replace its own inputs, or resume a checkpoint of another model, data
  /// or recipe. Then it announces the run.
  TrainingRun(const Job& job, RunFolder& folder, RunOptions options = {})
      : job_(job), folder_(folder), out_(folder.path()), options_(std::move(options)) {
    detail::batches_of(job.batches);
    if (job.trainable == 0) {
      detail::fail("TrainingRun needs a job from make_job, but this one trains nothing");
    }
    if (folder.first_ && !out_.empty()) {
      folder.protect(job.options, job.model.folder);
      if (!job.model.adapter.empty()) {
        folder.protect(job.options, job.model.adapter);
        folder.protect(job.options, job.model.weights);
      }
    }
    if (!out_.empty()) {
      options_.notes.merge(detail::recipe_of(job));
    }
    if (const std::optional<Checkpoint>& saved = folder.checkpoint()) {
      options_.notes = detail::continue_recipe(job, options_.notes, *saved, options_.check_data);
    }
    if (!folder.first_) {
      return;
    }
    if (!job.options.trace.empty()) {
      std::error_code ignored;
      std::filesystem::create_directories(job.options.trace.parent_path(), ignored);
      trace_.emplace(job.options.trace);
    }
    detail::announce_run(job);
  }

  /// One rank's whole life, which every rank must call once. It resumes, trains until the last step
  /// or `stop_requested`, saves the model, validates it and draws a sample.
  void train(Ranks ranks) {
    const JobOptions& options = job_.options;
    const bool first = ranks.rank() == 0;
    const bool resuming = folder_.checkpoint().has_value();
    RunSummary summary = blank_summary();
    Meter meter(ranks, {.activities = !out_.empty(), .trace = !options.trace.empty()});
    // A checkpoint has all the weights, except for those under adapters.
    const Replica replica(job_, ranks, !resuming || options.lora);
    LanguageModel& model = replica.model();

    std::optional<detail::Journal> journal;
    TrainOptions loop = train_options(journal);
    if (job_.validation && !resuming) {
      loop.on_held_out_batch = detail::watched(job_, ranks, loop.eval_batches).on_batch;
    }
    Trainer trainer(model, *replica.optimizer(), ranks, *job_.batches, std::move(loop));
    summary.resumed_from = resuming ? resume(trainer, first) : 0;

    ranks.barrier();  // Every rank has its weights, so now an earlier run can go.
    if (first && !out_.empty()) {
      folder_.start();
      folder_.report_set_aside(options);
    }
    if (first) {
      journal.emplace(job_, out_, summary.resumed_from);
      save_configuration(model);
    }
    meter.end_phase("start");

    TrainResult result;
    try {
      result = trainer.run();
    } catch (const Diverged& error) {
      throw Diverged(detail::concat(error.what(), divergence_advice));
    }
    const RankFigures figures{
        .bytes = {.memory = replica.optimizer()->memory_bytes(), .sent = result.sent},
        .seconds = meter.end_phase("training").activities};
    if (journal) {
      journal->close(summary);
    }
    summary.steps = result.step;
    summary.interrupted = result.interrupted;
    summary.best = result.best;

    if (!out_.empty()) {
      save_pretrained(out_, model, out_);
      meter.end_phase("export");
    }
    if (!summary.interrupted && job_.validation) {
      validate_whole(model, ranks, result, summary);
      meter.end_phase("last validation");
    }
    if (!summary.interrupted) {
      std::tie(summary.prompt, summary.continuation) = detail::closing_sample(job_, model, ranks);
      meter.end_phase("sample");
    }
    if (!options.trace.empty() && !meter.write_trace(trace_ ? &*trace_ : nullptr) && first) {
      detail::note(options, "The trace has only the first events of each rank");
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

  /// In the process of rank 0, once `train` has returned there.
  const RunSummary& summary() const { return summary_; }

 private:
  static constexpr const char* divergence_advice =
      ". Try a lower JobOptions::lr, or a longer JobOptions::warmup";

  RunSummary blank_summary() const {
    return {.options = job_.options,
            .model_name = job_.model.name,
            .model = job_.model.description(),
            .data_name = job_.data.before_split.name(),
            .conversations = job_.conversations(),
            .parameters = job_.parameters,
            .trainable = job_.trainable,
            .rounds = detail::ceil_div(job_.batches->micro_batches(0).size(),
                                       job_.options.data_parallel_ranks())};
  }

  TrainOptions train_options(std::optional<detail::Journal>& journal) const {
    const JobOptions& options = job_.options;
    const auto on_step = [this, &journal](const StepRecord& step) {
      if (journal) {
        journal->record(step);
      }
      if (options_.on_step) {
        options_.on_step(step);
      }
    };
    const auto before_save = [&journal] {
      if (journal) {
        journal->sync();
      }
    };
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
        .best = out_.empty() ? out_ : out_ / run_files::best,
        .source = out_,
        .checkpoints = out_.empty() ? out_ : out_ / run_files::checkpoints,
        .save_every = options.save_every,
        .keep = options.keep_checkpoints,
        .notes = options_.notes,
        .check_data = false,  // The constructor has, before any memory was taken.
        .should_stop = stop_requested,
        .on_step = on_step,
        .before_save = before_save};
  }

  std::size_t resume(Trainer& trainer, bool first) const {
    const JobOptions& options = job_.options;
    const std::optional<Checkpoint> loaded = trainer.resume();
    if (!loaded) {
      detail::fail("the checkpoints in ", options.out.string(),
                   " were removed while the run started");
    }
    if (first) {
      for (const std::string& damage : loaded->skipped) {
        detail::note(options, with_folder_name(damage, options.out));
      }
      detail::note(options, "Resuming after step ", loaded->info.step, ", from ",
                   with_folder_name(loaded->path, options.out));
    }
    return loaded->info.step;
  }

  /// From the start, so that the folder of a run that is killed still opens as a model.
  void save_configuration(LanguageModel& model) const {
    const JobOptions& options = job_.options;
    if (out_.empty() || !folder_.needs_config()) {
      return;
    }
    if (options.lora) {
      save_adapter_config(out_, model, job_.model.folder);
    } else {
      save_config(out_, job_.model.config, detail::arithmetic_type(options), job_.model.folder);
    }
    if (!job_.model.tokenizer && (options.data.empty() || holds_text(options.data))) {
      save_byte_tokenizer(out_);
    }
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
        throw Diverged(detail::concat("the validation loss is not finite after step ", result.step,
                                      divergence_advice));
      }
    } else {
      summary.interrupted = true;
      if (ranks.rank() == 0) {
        detail::note(job_.options, "Validation was interrupted");
      }
    }
  }

  void conclude() {
    const JobOptions& options = job_.options;
    if (!out_.empty()) {
      folder_.report_set_aside(options);
    }
    if (summary_.steps < options.steps) {
      detail::note(options, "Stopped after step ", summary_.steps,
                   out_.empty() ? ". With no JobOptions::out, nothing was saved"
                                : ", and saved. To go on, add JobOptions::resume");
    }
    if (summary_.skipped_steps > 0 && summary_.skipped_steps == summary_.steps) {
      detail::note(options,
                   "Warning: every step overflowed and was skipped, so the weights are unchanged. ",
                   "Try JobOptions::precision bf16 or fp32");
    } else if (summary_.skipped_steps > 0) {
      detail::note(options, summary_.skipped_steps, " of the ", summary_.steps,
                   " steps overflowed, and were skipped");
    }
  }

  const Job& job_;
  RunFolder& folder_;
  std::filesystem::path out_;
  RunOptions options_;
  std::optional<TraceFile> trace_;  // In the first process alone.
  RunSummary summary_;
};

}  // namespace lockstep
