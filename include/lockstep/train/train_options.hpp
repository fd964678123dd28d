#pragma once

// What a `Trainer` is told, and what it tells.

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>

#include "lockstep/core/error.hpp"
#include "lockstep/train/task.hpp"

namespace lockstep {

struct HeldOutLoss;

/// One step. A figure that is not known is NaN.
struct StepRecord {
  static constexpr double unknown = std::numeric_limits<double>::quiet_NaN();

  std::size_t number = 0;  ///< From 1. Record 0 has only the validation before training.
  double lr = unknown;     ///< The schedule's.
  double loss = unknown;
  double grad_norm = unknown;  ///< Before clipping.
  bool skipped = false;        ///< Its gradients overflowed, so it changed only the loss scale.
  double loss_scale = 1;       ///< After the step.
  double ms = unknown;         ///< On this rank, without validation and saving.
  std::size_t tokens = 0;      ///< That all ranks read.
  std::optional<double> val_loss{};  ///< After the step, if it was measured.
  Metrics metrics{};                 ///< The `Task`'s, over the step's micro-batches.
  Metrics val_metrics{};             ///< Measured with `val_loss`.
};

/// The step with the lowest validation loss, or the best value of the chosen metric.
struct BestModel {
  std::size_t step = 0;
  double val_loss = 0;
  Metrics val_metrics{};
};

struct TrainResult {
  std::size_t step = 0;      ///< The last one that was done.
  bool interrupted = false;  ///< By `should_stop`.
  /// After that step, if a validation was due then and ran to its end.
  std::optional<double> val_loss{};
  std::optional<BestModel> best{};  ///< Of the whole run, also after a resume with `options.best`.
  std::size_t sent = 0;             ///< The bytes that this rank sends in a step.
  Metrics val_metrics{};            ///< Measured with `val_loss`.
};

/// The loss, its gradient or the validation loss is not finite.
class Diverged : public Error {
 public:
  using Error::Error;
};

/// A checkpoint could not be written, perhaps that of a few steps ago. The model is sound, and can
/// still be saved.
class CheckpointFailed : public Error {
 public:
  using Error::Error;
};

struct TrainOptions {
  std::size_t steps = 0;                    ///< The length of the whole run.
  std::optional<std::size_t> stop_after{};  ///< Saves and returns once this step is done.
  /// The learning rate of each step, such as a `Schedule`. With none, the optimizer keeps its own.
  std::function<double(std::size_t)> schedule{};
  double clip = 1;  ///< The largest gradient norm. 0 is no limit.

  /// Validated on before the first step, after the last, and every `eval_every` steps.
  const Task* held_out = nullptr;
  std::size_t eval_every = 0;
  std::size_t eval_batches = 0;    ///< The most that a validation reads. 0 is all.
  std::filesystem::path best{};    ///< A folder for the model of the best validation.
  std::filesystem::path source{};  ///< The folder whose tokenizer and config go with it.
  /// Either names the metric that decides which validation is best, in place of the loss,
  /// which then only breaks ties.
  std::string maximize{};
  std::string minimize{};

  std::filesystem::path checkpoints{};  ///< Their folder. With none, none is saved.
  std::size_t save_every = 0;           ///< In steps. With 0, `save_interval` decides.
  std::chrono::duration<double> save_interval = std::chrono::minutes(10);
  /// After a slow save, as over a slow link, the interval grows up to this, so that saving takes no
  /// more than 3% of the time.
  std::chrono::duration<double> longest_save_interval{};
  std::size_t keep = 2;                        ///< The newest checkpoints, which are not removed.
  std::map<std::string, std::string> notes{};  ///< For each checkpoint. "data" is the Trainer's.
  bool check_data =
      true;  ///< Whether `resume` refuses a checkpoint that was trained on other data.

  // These are called on each rank that sets them.

  /// Asked once a step. If it is true on any rank, all finish the step, save and return.
  std::function<bool()> should_stop{};
  std::function<void(const StepRecord&)> on_step{};
  /// After each validation, once `best` is up to date. A resume repeats that of its checkpoint.
  std::function<void(const TrainResult&)> on_validation{};
  /// As `HeldOutOptions::on_batch`.
  std::function<void(std::size_t, std::size_t, const HeldOutLoss&)> on_held_out_batch{};
  /// The moment to flush a log, so that it is never behind a checkpoint.
  std::function<void()> before_save{};
};

}  // namespace lockstep
