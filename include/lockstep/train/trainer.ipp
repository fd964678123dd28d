#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/channel.hpp"
#include "lockstep/train/task_pass.hpp"
#include "lockstep/train/trainer.hpp"

namespace lockstep {

LOCKSTEP_INLINE std::optional<Checkpoint> Trainer::resume(detail::Where where) {
  if (options_.checkpoints.empty()) {
    detail::fail("Trainer::resume needs the option `checkpoints`, the folder to resume from");
  }
  const detail::Caller caller(where);
  std::optional<Checkpoint> found =
      load_checkpoint(options_.checkpoints, model_, optimizer_, where);
  if (found) {
    const std::map<std::string, std::string>& notes = found->info.notes;
    if (options_.check_data && notes.contains("data") && notes.at("data") != task_.fingerprint()) {
      detail::fail("cannot resume ", found->path.string(), ": the data is different. It was ",
                   notes.at("data"), ", but is now ", task_.fingerprint());
    }
    result_.step = saved_step_ = found->info.step;
  }
  result_.best = best_keeper().recall(optimizer_, found.has_value(), where);
  return found;
}

LOCKSTEP_INLINE void Trainer::wait_for_checkpoint(detail::Where where) {
  const detail::Caller caller(where);
  if (const std::shared_ptr<detail::BackgroundSave> saving = std::exchange(saving_, nullptr)) {
    try {
      saving->finish();
    } catch (const Error& error) {
      saved_step_ = 0;
      throw CheckpointFailed(error.what());
    }
  }
}

LOCKSTEP_INLINE void Trainer::relocate(std::filesystem::path checkpoints,
                                       std::filesystem::path best, std::filesystem::path source) {
  options_.checkpoints = std::move(checkpoints);
  options_.best = std::move(best);
  options_.source = std::move(source);
}

LOCKSTEP_INLINE TrainResult Trainer::run(detail::Where where) {
  const detail::Caller caller(where);
  result_.interrupted = false;
  if (result_.step >= options_.steps) {  // The checkpoint may be of a run that was to be longer.
    optimizer_.finish();
  }
  try {
    // After a resume too, since the run may have been killed before it had saved the best model.
    validate_and_tell(result_.step == 0 ? std::optional(StepRecord{}) : std::nullopt);
    keep_if_best();
    run_steps();
  } catch (const detail::DataFault&) {
    save();
    wait_for_checkpoint(where);
    throw;
  } catch (...) {
    if (saving_) {  // The other ranks may be gone, so its outcome cannot be shared.
      saving_->wait();
    }
    throw;
  }
  wait_for_checkpoint(where);
  return result_;
}

LOCKSTEP_INLINE void Trainer::check_options(detail::Where where) const {
  if (!(options_.clip >= 0) || options_.keep == 0) {
    detail::fail("Trainer: clip must be at least 0 and keep at least 1, but they are ",
                 options_.clip, " and ", options_.keep);
  }
  if (!options_.maximize.empty() && !options_.minimize.empty()) {
    detail::fail("Trainer: one metric chooses the best model, so give maximize or minimize");
  }
  if (options_.held_out == nullptr && !(options_.maximize + options_.minimize).empty()) {
    detail::fail("Trainer: maximize and minimize name a metric of validation, so give held_out");
  }
  ranks_.group().agree_on(
      "the Trainer's data and options",
      detail::concat("training data: ", task_.fingerprint(), "\nheld-out data: ",
                     detail::held_out_name(options_), "\nlast step: ", last_step(),
                     "\neval_every: ", options_.eval_every, "\nsave_every: ", options_.save_every,
                     "\nmaximize: ", options_.maximize, "\nminimize: ", options_.minimize, "\n"),
      where);
}

LOCKSTEP_INLINE void Trainer::run_steps() {
  detail::StepClock clock(ranks_, detail::OptimizerAccess::takes_local_steps(optimizer_));
  while (result_.step < last_step() && !result_.interrupted) {
    StepRecord record = step();
    record.ms = clock.end_step(record.number, record.skipped);
    validate_and_tell(record);
    const bool saves = save_overdue_ || result_.interrupted || result_.step == last_step() ||
                       every(options_.save_every);
    if (save_ended_) {
      wait_for_checkpoint(detail::caller());
    }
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

LOCKSTEP_INLINE std::size_t Trainer::last_step() const {
  return std::min(options_.steps, options_.stop_after.value_or(options_.steps));
}

LOCKSTEP_INLINE StepRecord Trainer::step() {
  const std::vector<Parameter> parameters = model_.parameters();
  if (std::all_of(parameters.begin(), parameters.end(), std::mem_fn(&Parameter::frozen))) {
    detail::fail("Trainer: every parameter is frozen, so there is nothing to train");
  }
  const std::size_t index = result_.step;
  const detail::RandomState random = detail::context().random;
  detail::TaskPass pass(task_, model_, ranks_, index);
  StepRecord record{.number = index + 1, .tokens = pass.tokens()};
  const detail::Override<detail::LightFunction<bool()>> spoilt(
      detail::step_is_spoilt(), [&pass] { return pass.fault() != nullptr; });
  record.loss = accumulate(parameters, pass.micro_batches(), pass.loss());
  record.grad_norm = optimizer_.clip_grad_norm(
      options_.clip > 0 ? options_.clip : std::numeric_limits<double>::infinity());

  // Asked here, where the ranks have just met. After the update it would wait for the new
  // weights, which can otherwise travel while the next step begins.
  const auto interval = std::max(options_.save_interval,
                                 std::min(save_pause_ / 0.03, options_.longest_save_interval));
  const bool overdue = options_.save_every == 0 && Clock::now() - saved_at_ > interval;
  try {
    detail::MetricSums metrics;
    const auto [stop, late] = pass.finish(
        metrics, {options_.should_stop && options_.should_stop(), overdue}, detail::caller());
    require_finite(record);
    record.metrics = pass.metrics(metrics, task_);
    result_.interrupted = stop;
    save_overdue_ = late;
    save_ended_ = saving_ && any_rank(ranks_, saving_->has_ended(), detail::caller());
  } catch (const detail::DataFault&) {  // The step is taken back.
    optimizer_.zero_grad();
    detail::context().random = random;
    throw;
  }

  if (options_.schedule) {
    record.lr = options_.schedule(index);
    optimizer_.set_lr(record.lr);
  }
  record.skipped = !optimizer_.step();
  record.loss_scale = optimizer_.loss_scale();
  if (++result_.step == options_.steps) {
    optimizer_.finish();
  }
  return record;
}

LOCKSTEP_INLINE void Trainer::require_finite(const StepRecord& record) const {
  const bool scales_loss = !detail::OptimizerAccess::loss_scales(optimizer_).empty();
  const bool bad_loss = !std::isfinite(record.loss);
  if (bad_loss || (!std::isfinite(record.grad_norm) && !scales_loss)) {
    throw Diverged(detail::concat(bad_loss ? "the loss" : "the gradient of the loss",
                                  " is not finite at step ", record.number,
                                  ", so the run has stopped"));
  }
}

LOCKSTEP_INLINE void Trainer::validate() {
  result_.val_loss.reset();
  result_.val_metrics.clear();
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
    result_.val_metrics = measured->metrics;
  } else {
    throw Diverged(detail::concat("the validation loss is not finite after step ", result_.step));
  }
}

LOCKSTEP_INLINE void Trainer::validate_and_tell(std::optional<StepRecord> record) {
  const auto tell = [&] {
    if (record && options_.on_step && (record->number > 0 || result_.val_loss)) {
      record->val_loss = result_.val_loss;
      record->val_metrics = result_.val_metrics;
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

LOCKSTEP_INLINE void Trainer::save() {
  if (options_.checkpoints.empty() || result_.step == saved_step_) {
    return;
  }
  const Clock::time_point start = Clock::now();
  wait_for_checkpoint(detail::caller());
  if (options_.before_save) {
    options_.before_save();
  }
  CheckpointInfo info{.step = result_.step, .notes = options_.notes};
  info.notes["data"] = task_.fingerprint();
  try {
    saving_ = std::make_shared<detail::BackgroundSave>(options_.checkpoints, model_, optimizer_,
                                                       info, options_.keep);
  } catch (const Error& error) {
    throw CheckpointFailed(error.what());
  }
  saved_at_ = Clock::now();
  save_pause_ = saved_at_ - start;
  saved_step_ = result_.step;
}

LOCKSTEP_INLINE void Trainer::keep_if_best() {
  if (!result_.val_loss) {
    return;
  }
  best_keeper().offer({result_.step, *result_.val_loss, result_.val_metrics}, result_.best);
  if (options_.on_validation) {
    options_.on_validation(result_);
  }
}

}  // namespace lockstep
