#pragma once

#include <functional>
#include <vector>

#include "lockstep/comm/comm.hpp"
#include "lockstep/dist/micro_batch.hpp"
#include "lockstep/dist/options.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/nn/side_loss.hpp"
#include "lockstep/optim/rule.hpp"

namespace lockstep {

/// Returns one micro-batch's mean loss.
using LossFunction = std::function<Tensor(const MicroBatch&)>;

/// Sets the gradients to those of the weighted mean loss over `micro_batches`, with any side
/// losses, and returns that loss. It replaces `gather`, `zero_grad`, forward, `backward` and
/// `sync_grads`. If the model is sharded, every rank passes the whole list, and `loss` is called
/// for the rank's own share. Any other parameter that the loss depends on has the mean added to the
/// gradient that it had.
double accumulate(const std::vector<Parameter>& parameters,
                  const std::vector<MicroBatch>& micro_batches, const LossFunction& loss,
                  detail::Where where = {});

double accumulate(const Module& model, const std::vector<MicroBatch>& micro_batches,
                  const LossFunction& loss, detail::Where where = {});

/// The same mean, in eval mode and with no gradients. `loss` may return any scalar, say an
/// accuracy.
double evaluate(Module& model, const std::vector<MicroBatch>& micro_batches,
                const LossFunction& loss, detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/accumulate.ipp"
#endif
