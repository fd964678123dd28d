#pragma once

// The training loop. Every rank runs all of it, and nothing here depends on how many there are, on
// the ZeRO stage or on the backend: `accumulate` and the optimizer see to those.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/pretrained.hpp"
#include "lockstep/train/best_model.hpp"
#include "lockstep/train/inference.hpp"
#include "lockstep/train/step_clock.hpp"
#include "lockstep/train/train_options.hpp"

namespace lockstep {

/// Each rank makes one, from the same options. All that it is given must outlive it.
class Trainer {
 public:
  Trainer(LanguageModel& model, Optimizer& optimizer, const Ranks& ranks, const Batches& batches,
          TrainOptions options, detail::Where where = {})
      : model_(model),
        optimizer_(optimizer),
        ranks_(ranks),
        batches_(batches),
        options_(std::move(options)) {
    if (!(options_.clip >= 0) || options_.keep == 0) {
      detail::fail("Trainer: clip must be at least 0 and keep at least 1, but they are ",
                   options_.clip, " and ", options_.keep);
    }
    ranks_.group().agree_on("the Trainer's data and options",
                            detail::concat("training data: ", batches_.fingerprint(),
                                           "\nheld-out data: ", held_out_name(), "\nlast step: ",
                                           last_step(), "\neval_every: ", options_.eval_every,
                                           "\nsave_every: ", options_.save_every, "\n"),
                            where);
  }

  /// Restores the newest sound checkpoint in `options.checkpoints`, if there is one, so that `run`
  /// goes on from its step. One that was trained on other data is an error. With or without one,
  /// the model in `options.best` stays until it is bettered.
  std::optional<Checkpoint> resume(detail::Where where = {}) {
    if (options_.checkpoints.empty()) {
      detail::fail("Trainer::resume needs the option `checkpoints`, the folder to resume from");
    }
    const detail::Caller caller(where);
    std::optional<Checkpoint> found =
        load_checkpoint(options_.checkpoints, model_, optimizer_, where);
    if (!found) {
      recall_best(false, where);
      return found;
    }
    const std::map<std::string, std::string>& notes = found->info.notes;
    if (options_.check_data && notes.contains("data") &&
        notes.at("data") != batches_.fingerprint()) {
      detail::fail("cannot resume ", found->path.string(), ": the data is different. It was ",
                   notes.at("data"), ", but is now ", batches_.fingerprint());
    }
    result_.step = saved_step_ = found->info.step;
    recall_best(true, where);
    return found;
  }

  /// For a caller that has moved the run's files. Every rank must give the same.
  void relocate(std::filesystem::path checkpoints, std::filesystem::path best,
                std::filesystem::path source) {
    options_.checkpoints = std::move(checkpoints);
    options_.best = std::move(best);
    options_.source = std::move(source);
  }

  /// Trains to the last step, or until `should_stop`, and saves a checkpoint there. If the data
  /// cannot be read, it saves the steps that are done before it throws.
  TrainResult run(detail::Where where = {}) {
    const detail::Caller caller(where);
    result_.interrupted = false;
    try {
      // After a resume too, since the run may have been killed before it had saved the best model.
      validate_and_tell(result_.step == 0 ? std::optional(StepRecord{}) : std::nullopt);
      keep_if_best();
      run_steps();
    } catch (const detail::DataFault&) {
      save();
      throw;
    }
    return result_;
  }

 private:
  using Clock = detail::StepClock::Clock;

  void run_steps() {
    detail::StepClock clock(ranks_);
    while (result_.step < last_step() && !result_.interrupted) {
      StepRecord record = step();
      record.ms = clock.end_step(record.number, record.skipped);
      validate_and_tell(record);
      const bool saves = save_overdue_ || result_.interrupted || result_.step == last_step() ||
                         every(options_.save_every);
      if (saves) {
        save();
      }
      keep_if_best();
      if (saves || result_.val_loss) {
        clock.restart();
      }
    }
    result_.sent = clock.sent_a_step();
  }

  std::size_t last_step() const {
    return std::min(options_.steps, options_.stop_after.value_or(options_.steps));
  }
  bool every(std::size_t steps) const { return steps != 0 && result_.step % steps == 0; }

  StepRecord step() {
    const std::vector<Parameter> parameters = model_.parameters();
    if (std::all_of(parameters.begin(), parameters.end(), std::mem_fn(&Parameter::frozen))) {
      detail::fail("Trainer: every parameter is frozen, so there is nothing to train");
    }
    const std::size_t index = result_.step;
    StepRecord record{.number = index + 1, .tokens = batches_.tokens(index)};
    const detail::RandomState random = detail::context().random;
    detail::BatchLoader loader(model_, batches_, index);
    record.loss = accumulate(parameters, batches_.micro_batches(index),
                             [&](const MicroBatch& part) { return loader.loss(part); });
    record.grad_norm = optimizer_.clip_grad_norm(
        options_.clip > 0 ? options_.clip : std::numeric_limits<double>::infinity());

    // Asked here, where the ranks have just met. After the update it would wait for the new
    // weights, which can otherwise travel while the next step begins.
    const bool overdue =
        options_.save_every == 0 && Clock::now() - saved_at_ > options_.save_interval;
    const auto [stop, late, failed] = any_rank(
        ranks_,
        std::array{options_.should_stop && options_.should_stop(), overdue, loader.failed()});
    if (failed) {  // The step is taken back.
      optimizer_.zero_grad();
      detail::context().random = random;
      loader.throw_on_all();
    }
    require_finite(record);
    result_.interrupted = stop;
    save_overdue_ = late;

    if (options_.schedule) {
      record.lr = options_.schedule(index);
      optimizer_.set_lr(record.lr);
    }
    record.skipped = !optimizer_.step();
    record.loss_scale = optimizer_.loss_scale();
    ++result_.step;
    return record;
  }

  /// In 16 bits an overflow of the gradients is routine, and the optimizer skips that step.
  void require_finite(const StepRecord& record) const {
    const bool scales_loss = !detail::OptimizerAccess::loss_scales(optimizer_).empty();
    const bool bad_loss = !std::isfinite(record.loss);
    if (bad_loss || (!std::isfinite(record.grad_norm) && !scales_loss)) {
      throw Diverged(detail::concat(bad_loss ? "the loss" : "the gradient of the loss",
                                    " is not finite at step ", record.number,
                                    ", so the run has stopped"));
    }
  }

  /// `stop_after` makes no validation due, so that a run which stops there has the same records.
  void validate() {
    result_.val_loss.reset();
    const bool due =
        result_.step == 0 || result_.step == options_.steps || every(options_.eval_every);
    if (options_.held_out == nullptr || !due || result_.interrupted) {
      return;
    }
    const std::optional<HeldOutLoss> measured =
        held_out_loss(model_, ranks_, *options_.held_out,
                      {.most_batches = options_.eval_batches,
                       .should_stop = options_.should_stop,
                       .on_batch = options_.on_held_out_batch});
    if (!measured) {
      result_.interrupted = true;
    } else if (std::isfinite(measured->loss)) {
      result_.val_loss = measured->loss;
    } else {
      throw Diverged(detail::concat("the validation loss is not finite after step ", result_.step));
    }
  }

  /// A step that was done is told of even if its validation fails.
  void validate_and_tell(std::optional<StepRecord> record) {
    const auto tell = [&] {
      if (record && options_.on_step && (record->number > 0 || result_.val_loss)) {
        record->val_loss = result_.val_loss;
        options_.on_step(*record);
      }
    };
    try {
      validate();
    } catch (const Error&) {
      tell();
      throw;
    }
    tell();
  }

  void save() {
    if (options_.checkpoints.empty() || result_.step == saved_step_) {
      return;
    }
    if (options_.before_save) {
      options_.before_save();
    }
    CheckpointInfo info{.step = result_.step, .notes = options_.notes};
    info.notes["data"] = batches_.fingerprint();
    try {
      save_checkpoint(options_.checkpoints, model_, optimizer_, info, {.keep = options_.keep});
    } catch (const Error& error) {
      throw CheckpointFailed(error.what());
    }
    saved_at_ = Clock::now();
    saved_step_ = result_.step;
  }

  std::string held_out_name() const {
    if (options_.held_out == nullptr) {
      return "none";
    }
    return detail::concat(held_out_batches(*options_.held_out, options_.eval_batches),
                          " batches of ", options_.held_out->fingerprint());
  }

  void keep_if_best() {
    if (!result_.val_loss) {
      return;
    }
    if (!result_.best || *result_.val_loss < result_.best->val_loss) {
      if (!options_.best.empty()) {
        save_pretrained(options_.best, model_, options_.source);
      }
      set_best({.step = result_.step, .val_loss = *result_.val_loss});
    }
    if (options_.on_validation) {
      options_.on_validation(result_);
    }
  }

  void set_best(const BestModel& best) {
    result_.best = best;
    if (!options_.best.empty() && ranks_.rank() == 0) {
      detail::BestRecord{best, held_out_name()}.write(options_.best);
    }
  }

  void recall_best(bool has_checkpoint, detail::Where where) {
    std::array<double, 3> recalled{-1, 0, 0};
    auto& [best_step, loss, comparable] = recalled;
    if (ranks_.rank() == 0 && !options_.best.empty() && options_.held_out != nullptr) {
      if (const std::optional<detail::BestRecord> record =
              detail::BestRecord::read(options_.best)) {
        recalled = {static_cast<double>(record->best.step), record->best.val_loss,
                    record->held_out == held_out_name() ? 1.0 : 0.0};
      }
    }
    ranks_.broadcast(std::span(recalled), 0, where);
    if (best_step >= 0 && comparable != 0) {
      result_.best = {static_cast<std::size_t>(best_step), loss};
    } else if (best_step >= 0) {
      rescore_best(static_cast<std::size_t>(best_step), has_checkpoint);
    }
  }

  /// A loss on other batches is no rival, so the best model is validated again. It borrows the
  /// memory of the model in training, whose state then comes back from a checkpoint.
  void rescore_best(std::size_t best_step, bool has_checkpoint) {
    std::filesystem::path scratch;
    if (!has_checkpoint) {
      scratch = save_checkpoint(options_.checkpoints, model_, optimizer_);
    }
    if (reloads_best()) {
      const double loss =
          held_out_loss(model_, ranks_, *options_.held_out, {.most_batches = options_.eval_batches})
              .value_or(HeldOutLoss{})
              .loss;
      if (std::isfinite(loss)) {
        set_best({.step = best_step, .val_loss = loss});
      }
    }
    load_checkpoint(options_.checkpoints, model_, optimizer_);
    if (!has_checkpoint && ranks_.rank() == 0) {
      detail::remove_checkpoint(scratch);
    }
  }

  /// False if it is damaged, or of another model.
  bool reloads_best() {
    try {
      detail::reload_pretrained(options_.best, model_);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  LanguageModel& model_;
  Optimizer& optimizer_;
  Ranks ranks_;
  const Batches& batches_;
  TrainOptions options_;
  TrainResult result_;
  std::size_t saved_step_ = 0;
  Clock::time_point saved_at_ = Clock::now();
  bool save_overdue_ = false;  // On any rank's clock.
};

}  // namespace lockstep
