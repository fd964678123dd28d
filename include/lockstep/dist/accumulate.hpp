#pragma once

#include <functional>
#include <vector>

#include "lockstep/core/entry_point.hpp"
#include "lockstep/dist/detail/step.hpp"
#include "lockstep/dist/micro_batch.hpp"
#include "lockstep/nn/evaluating.hpp"

namespace lockstep {

/// Returns one micro-batch's mean loss.
using LossFunction = std::function<Tensor(const MicroBatch&)>;

/// Sets the gradients to those of the weighted mean loss over `micro_batches`, with any side
/// losses, and returns that loss. It stands for `gather`, `zero_grad`, forward, `backward` and
/// `sync_grads`. If the model is sharded, every rank passes the whole list, and `loss` is called
/// for the rank's own share. Any other parameter that the loss depends on has the mean added to the
/// gradient that it had.
LOCKSTEP_ENTRY_POINT double accumulate(const std::vector<Parameter>& parameters,
                                       const std::vector<MicroBatch>& micro_batches,
                                       const LossFunction& loss, detail::Where where = {}) {
  const detail::Caller caller(where);
  return detail::Step(parameters, micro_batches, loss, true).run();
}

inline double accumulate(const Module& model, const std::vector<MicroBatch>& micro_batches,
                         const LossFunction& loss, detail::Where where = {}) {
  return accumulate(model.parameters(), micro_batches, loss, where);
}

/// The same mean, in eval mode and with no gradients. `loss` may return any scalar, say an
/// accuracy.
LOCKSTEP_ENTRY_POINT double evaluate(Module& model, const std::vector<MicroBatch>& micro_batches,
                                     const LossFunction& loss, detail::Where where = {}) {
  const detail::Caller caller(where);
  const detail::Evaluating mode(model);
  const NoGrad no_grad;
  return detail::Step(model.parameters(), micro_batches, loss, false).run();
}

}  // namespace lockstep
