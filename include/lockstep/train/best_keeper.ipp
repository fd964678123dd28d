#pragma once

#include <cmath>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/best_keeper.hpp"
#include "lockstep/train/best_model.hpp"
#include "lockstep/train/validation.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string held_out_name(const TrainOptions& options) {
  if (options.held_out == nullptr) {
    return "none";
  }
  return concat(held_out_batches(*options.held_out, options.eval_batches), " batches of ",
                options.held_out->fingerprint());
}

LOCKSTEP_INLINE void BestKeeper::offer(const BestModel& now, std::optional<BestModel>& best) const {
  if (!metric().empty() && !now.val_metrics.contains(metric())) {
    if (best) {
      return;  // The name is right, since an earlier validation gave it.
    }
    std::string names;
    for (const auto& entry : now.val_metrics) {
      names += (names.empty() ? "" : ", ") + entry.first;
    }
    fail("Trainer: the best model is to be chosen by the metric '", metric(),
         "', but the held-out task gave ", names.empty() ? "none" : "only " + names);
  }
  if (std::isnan(cost(now)) || (best && !is_better(now, *best))) {
    return;
  }
  if (!options_.best.empty()) {
    format_.save(options_.best, model_, options_.source);
    write_record(now);
  }
  best = now;
}

LOCKSTEP_INLINE std::optional<BestModel> BestKeeper::recall(Optimizer& optimizer,
                                                            bool has_checkpoint,
                                                            Where where) const {
  std::string text;
  if (ranks_.rank() == 0 && !options_.best.empty() && options_.held_out != nullptr) {
    const std::optional<BestRecord> found = BestRecord::read(options_.best);
    text = found ? found->text() : "";
  }
  ranks_.group().broadcast_control(text, 0, "the best model's record", where);
  if (text.empty()) {
    return std::nullopt;
  }
  const BestRecord record = BestRecord::from_json(Json::parse(text));
  if (record.held_out == held_out_name(options_) && !std::isnan(cost(record.best))) {
    return record.best;
  }
  return rescore(record.best.step, optimizer, has_checkpoint);
}

LOCKSTEP_INLINE const std::string& BestKeeper::metric() const {
  return options_.maximize.empty() ? options_.minimize : options_.maximize;
}

LOCKSTEP_INLINE double BestKeeper::cost(const BestModel& score) const {
  if (metric().empty()) {
    return score.val_loss;
  }
  const auto found = score.val_metrics.find(metric());
  if (found == score.val_metrics.end()) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  return options_.maximize.empty() ? found->second : -found->second;
}

LOCKSTEP_INLINE bool BestKeeper::is_better(const BestModel& now, const BestModel& best) const {
  // Equal accuracies may differ by rounding, since each is a sum of micro-batches' means.
  const bool tied = std::abs(cost(now) - cost(best)) < 1e-12 * std::abs(cost(best));
  return tied || cost(now) == cost(best) ? now.val_loss < best.val_loss : cost(now) < cost(best);
}

LOCKSTEP_INLINE void BestKeeper::write_record(const BestModel& best) const {
  if (ranks_.rank() == 0) {
    BestRecord{best, held_out_name(options_)}.write(options_.best);
  }
}

LOCKSTEP_INLINE std::optional<BestModel> BestKeeper::rescore(std::size_t step, Optimizer& optimizer,
                                                             bool has_checkpoint) const {
  std::filesystem::path scratch;
  if (!has_checkpoint) {
    scratch = save_checkpoint(options_.checkpoints, model_, optimizer);
  }
  std::optional<BestModel> best;
  if (reloads()) {
    const HeldOutLoss measured =
        held_out_loss(model_, ranks_, *options_.held_out, {.most_batches = options_.eval_batches})
            .value_or(HeldOutLoss{});
    const BestModel score{step, measured.loss, measured.metrics};
    if (std::isfinite(score.val_loss) && !std::isnan(cost(score))) {
      write_record(score);
      best = score;
    }
  }
  load_checkpoint(options_.checkpoints, model_, optimizer);
  if (!has_checkpoint && ranks_.rank() == 0) {
    remove_checkpoint(scratch);
  }
  return best;
}

LOCKSTEP_INLINE bool BestKeeper::reloads() const {
  try {
    format_.reload(options_.best, model_);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace lockstep::detail
