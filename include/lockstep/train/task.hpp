#pragma once

// What a model is trained or validated on: the data and the loss, together.

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lockstep/dist/micro_batch.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/train/ranks.hpp"

namespace lockstep {

/// Figures by name, such as an accuracy.
using Metrics = std::map<std::string, double>;

/// One rank's view of one step. Its functions may hold whatever was prepared for that step.
struct TaskStep {
  /// The whole step's, alike on every rank. Their weights give the mean of the loss and of each
  /// metric, so in validation they must be on one scale in all steps.
  std::vector<MicroBatch> micro_batches{};

  /// Returns one micro-batch's mean loss, and may set its mean of each metric. A metric that only
  /// some micro-batches set is 0 in the others. It is called for the rank's own share.
  std::function<Tensor(const MicroBatch&, Metrics&)> loss{};

  std::size_t tokens = 0;  ///< That all ranks read, for `StepRecord::tokens`.

  /// Called after the passes. If it throws an `Error` on any rank, the step is undone, the steps
  /// before it are saved, and every rank throws. An exception from elsewhere ends the run at once.
  std::function<void()> check{};

  /// Figures of the whole step that `prepare` has measured, such as a mean reward. They are alike
  /// on every rank. In validation each step's count by the weight of its micro-batches.
  Metrics metrics{};
};

/// A step must depend only on its number and the model. Then any rank can run any micro-batch, a
/// resumed run has nothing to restore, and thread ranks can share one `Task`.
class Task {
 public:
  virtual ~Task() = default;

  /// All ranks call it together, so it may run the model or communicate. Steps count from 0.
  virtual TaskStep prepare(Module& model, const Ranks& ranks, std::size_t step) const = 0;

  /// The steps that read the data once. Validation takes that many, rounded up.
  virtual double steps_per_epoch() const = 0;

  /// Words that differ if the data does, which ranks and resumed runs compare.
  virtual std::string fingerprint() const = 0;

  /// Given the means over a step or a validation, adds metrics that are not means, such as F1.
  virtual void derive_metrics(Metrics& /*means*/) const {}
};

}  // namespace lockstep
