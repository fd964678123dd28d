#pragma once

// The training loop, for any module and `Task`. Every rank runs all of it, and nothing here depends
// on how many there are, on the ZeRO stage or on the backend: `accumulate` and the optimizer see to
// those. Needs the target lockstep::io.

#include <chrono>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/model_format.hpp"
#include "lockstep/optim/plain.hpp"
#include "lockstep/train/background_save.hpp"
#include "lockstep/train/best_keeper.hpp"
#include "lockstep/train/step_clock.hpp"
#include "lockstep/train/task.hpp"
#include "lockstep/train/train_options.hpp"
#include "lockstep/train/validation.hpp"

namespace lockstep {

/// Each rank makes one, from the same options. All that it is given must outlive it.
class Trainer {
 public:
  /// The best model is saved as by `save_pretrained` if `Model` is a `LanguageModel` or a
  /// `Classifier`, and otherwise as by `save_weights`.
  template <std::derived_from<Module> Model>
  Trainer(Model& model, Optimizer& optimizer, const Ranks& ranks, const Task& task,
          TrainOptions options, detail::Where where = {})
      : model_(model),
        format_(detail::format_of<Model>()),
        optimizer_(optimizer),
        ranks_(ranks),
        task_(task),
        options_(std::move(options)) {
    check_options(where);
  }

  /// Restores the newest sound checkpoint in `options.checkpoints`, if there is one, so that `run`
  /// goes on from its step. One that was trained on other data is an error. With or without one,
  /// the model in `options.best` stays until it is bettered.
  std::optional<Checkpoint> resume(detail::Where where = {});

  /// Returns once the latest checkpoint is published, or throws `CheckpointFailed`. It is for a
  /// callback that needs the checkpoint, or that moves its folder. Every rank must call it.
  void wait_for_checkpoint(detail::Where where = {});

  /// For a caller that has moved the run's files. Every rank must give the same.
  void relocate(std::filesystem::path checkpoints, std::filesystem::path best,
                std::filesystem::path source);

  /// Trains to the last step, or until `should_stop`, and saves a checkpoint there. If a
  /// `TaskStep::check` fails, it saves the steps that are done before it throws. Checkpoints go
  /// to the disk while later steps run, but none is unfinished when it returns or throws.
  TrainResult run(detail::Where where = {});

 private:
  using Clock = detail::StepClock::Clock;

  void check_options(detail::Where where) const;
  void run_steps();
  std::size_t last_step() const;
  bool every(std::size_t steps) const { return steps != 0 && result_.step % steps == 0; }

  StepRecord step();

  /// In 16 bits an overflow of the gradients is routine, and the optimizer skips that step.
  void require_finite(const StepRecord& record) const;

  /// `stop_after` makes no validation due, so that a run which stops there has the same records.
  void validate();

  /// `on_step` is called even if the validation throws.
  void validate_and_tell(std::optional<StepRecord> record);

  void save();

  detail::BestKeeper best_keeper() const { return {model_, format_, ranks_, options_}; }

  void keep_if_best();

  Module& model_;
  detail::ModelFormat format_;
  Optimizer& optimizer_;
  Ranks ranks_;
  const Task& task_;
  TrainOptions options_;
  TrainResult result_;
  std::size_t saved_step_ = 0;
  Clock::time_point saved_at_ = Clock::now();
  std::chrono::duration<double> save_pause_{};
  bool save_overdue_ = false;                       // On any rank's clock.
  std::shared_ptr<detail::BackgroundSave> saving_;  // Set on all ranks until they know its outcome.
  bool save_ended_ = false;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/trainer.ipp"
#endif
