#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "lockstep/train/trainer.hpp"
#include "trainer/run/journal.hpp"
#include "trainer/run/model_files.hpp"
#include "trainer/run/run_folder.hpp"
#include "trainer/system/memory.hpp"

namespace lockstep::trainer {

/// Keeps a run's folder up to date: its record, its log and its model. Each rank has one, and all
/// make the same calls. Only the first writes the record and the log.
class RunWriter {
 public:
  RunWriter(const Job& job, RunFolder& folder, RunRecord record, const Ranks& ranks)
      : job_(job),
        folder_(folder),
        record_(std::move(record)),
        ranks_(ranks),
        out_(saves() ? folder.files() : ""),
        has_checkpoint_(folder.checkpoint().has_value()) {}

  RunWriter(const RunWriter&) = delete;
  RunWriter& operator=(const RunWriter&) = delete;

  bool saves() const { return !folder_.path().empty(); }
  std::size_t step() const { return step_; }

  /// Null except on the first rank, once the run has started.
  Journal* journal() { return journal_ ? &*journal_ : nullptr; }

  /// Points a `Trainer`'s outputs and callbacks at this.
  void connect(TrainOptions& loop) {
    if (saves()) {
      loop.best = out_ / run_files::best;
      loop.source = out_;
      loop.checkpoints = out_ / run_files::checkpoints;
    }
    loop.on_step = [this](const StepRecord& step) {
      step_ = step.number;
      if (has_checkpoint_ && step.number > 0) {
        replace_earlier_run();
      }
      if (journal_) {
        journal_->record(step);
      }
      watch_memory(job_.settings);
    };
    loop.on_validation = [this](const TrainResult& result) {
      if (journal_ && saves()) {
        journal_->complete(result);
        record_.best = result.best;
        write_record(out_, record_);
      }
    };
    loop.before_save = [this] {
      has_checkpoint_ = true;  // If the save fails, the run ends.
      if (journal_) {
        journal_->sync();
      }
    };
  }

  /// The folder does not change until every rank has its weights and has called this.
  void start(Trainer& trainer, const LanguageModel& model, std::size_t steps_done) {
    trainer_ = &trainer;
    step_ = steps_done;
    ranks_.barrier();
    if (ranks_.rank() != 0) {
      return;
    }
    if (saves()) {
      folder_.start(record_);
      save_configuration(job_, model, out_, folder_.record().has_value());
      folder_.report_set_aside();
    }
    journal_.emplace(job_, out_, steps_done);
  }

  /// Before the first step, there is nothing of the run's own to save.
  void save_model(const LanguageModel& model, RunState ending) {
    if (step_ > 0) {
      save_pretrained(out_, model, out_);
    }
    if (journal_) {
      record_.state = ending;
      record_.step = record_.model_step = step_;
      write_record(out_, record_);
    }
    if (step_ > 0) {
      replace_earlier_run();
    }
  }

  /// It throws no `Error` of its own, which would hide the one that ended the run.
  void record_failure() {
    if (!journal_ || !saves()) {
      return;
    }
    if (is_replacing()) {
      note("The run failed, so what ", job_.settings.out.path.string(),
           " held before is still there");
    }
    record_.state = RunState::failed;
    record_.step = step_;
    try {
      if (current_run(out_) == out_) {
        write_record(out_, record_);
      }
    } catch (const Error& error) {
      note("The failure could not be recorded: ", error.what());
    }
  }

 private:
  bool is_replacing() const { return out_ != folder_.path() / ""; }

  /// The run has weights of its own, so what the folder held before can go.
  void replace_earlier_run() {
    if (!is_replacing()) {
      return;
    }
    out_ = folder_.path() / "";
    if (journal_) {
      take_over(out_);
      journal_->move_to(out_);
      folder_.report_set_aside();
    }
    ranks_.barrier();
    trainer_->relocate(out_ / run_files::checkpoints, out_ / run_files::best, out_);
  }

  const Job& job_;
  RunFolder& folder_;
  RunRecord record_;
  Ranks ranks_;
  Path out_;  // Where the run's files are now.
  bool has_checkpoint_;
  std::size_t step_ = 0;
  Trainer* trainer_ = nullptr;
  std::optional<Journal> journal_;
};

}  // namespace lockstep::trainer
