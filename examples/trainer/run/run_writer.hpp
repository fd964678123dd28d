#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "lockstep/train/trainer.hpp"
#include "trainer/run/journal.hpp"
#include "trainer/run/run_folder.hpp"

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
  void connect(TrainOptions& loop);

  /// The folder does not change until every rank has its weights and has called this.
  void start(Trainer& trainer, const Module& model, std::size_t steps_done);

  /// Before the first step, there is nothing of the run's own to save.
  void save_model(Module& model, RunState ending);

  /// It throws no `Error` of its own, which would hide the one that ended the run.
  void record_failure();

 private:
  bool is_replacing() const { return out_ != folder_.path() / ""; }

  /// The run has weights of its own, so what the folder held before can go.
  void replace_earlier_run();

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
