#pragma once

// Which validation of a run is the best, and keeping that model in `TrainOptions::best`.

#include <cstddef>
#include <optional>
#include <string>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/model_format.hpp"
#include "lockstep/train/train_options.hpp"

namespace lockstep::detail {

/// What validation reads. Scores can be compared only if this is the same.
std::string held_out_name(const TrainOptions& options);

/// Every rank must make the same calls.
class BestKeeper {
 public:
  BestKeeper(Module& model, ModelFormat format, const Ranks& ranks, const TrainOptions& options)
      : model_(model), format_(format), ranks_(ranks), options_(options) {}

  /// Replaces `best` if `now`, which is the model as it is, is better.
  void offer(const BestModel& now, std::optional<BestModel>& best) const;

  /// The model that an earlier run left in the folder, with a score comparable to later ones.
  std::optional<BestModel> recall(Optimizer& optimizer, bool has_checkpoint, Where where) const;

 private:
  const std::string& metric() const;

  /// Lower is better. NaN, as for a metric that is missing, is never the best.
  double cost(const BestModel& score) const;

  /// The loss breaks a tie in the metric.
  bool is_better(const BestModel& now, const BestModel& best) const;

  void write_record(const BestModel& best) const;

  /// Validates the saved model again. It borrows the memory of the model in training, whose state
  /// then comes back from a checkpoint.
  std::optional<BestModel> rescore(std::size_t step, Optimizer& optimizer,
                                   bool has_checkpoint) const;

  /// False if it is damaged, or of another model.
  bool reloads() const;

  Module& model_;
  ModelFormat format_;
  const Ranks& ranks_;
  const TrainOptions& options_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/best_keeper.ipp"
#endif
