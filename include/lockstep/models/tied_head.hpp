#pragma once

// The loss, or the log-probabilities, of a pipelined language model whose head is tied to its
// embedding.
//
// To keep the order of the sum, the first stage needs the head's term of that weight's gradient for
// each micro-batch. The term is vocabulary times width, far more than anything else that a pipeline
// sends. So the last stage does not form it. It sends the head's input, and the first stage, which
// has the weight, runs the head again and forms the term there: one more product, and the same
// bits.

#include <functional>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/backward.hpp"
#include "lockstep/autograd/history.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/nn/chain.hpp"

namespace lockstep::detail {

using LossOfHead = std::function<Tensor(const Tensor& hidden, const Tensor& targets)>;

/// The first stage's part, within its backward pass: adds the head's term to the `tied` weights.
inline void redo_head(const HeadPass& pass, const LossOfHead& loss_of,
                      const std::vector<Parameter>& tied) {
  std::list<Override<std::size_t>> outer_uses;  // A pass forgets them when it ends.
  for (const Parameter& parameter : tied) {
    outer_uses.emplace_back(leaf_of(parameter).first_use, leaf_of(parameter).first_use);
  }
  const Override recording(graph().recording, true);
  const Override replaying(graph().replaying, true);
  const Tensor loss = loss_of(pass.input, pass.targets);
  if (!loss.requires_grad()) {
    return;
  }
  if (loss.shape().empty()) {
    BackwardPass(loss, dry_run() ? 1 : pass.loss_gradient.item()).run({});
    return;
  }
  // A pass starts from a scalar, so one stands before the log-probabilities.
  const Tensor upstream = dry_run() ? empty_like(loss) : pass.loss_gradient;
  const auto seed = [upstream](const Tensor& /*gradient*/, Gradients& to) { to.add(0, upstream); };
  BackwardPass(record(Tensor::zeros({}, loss.dtype()), {loss}, seed), 1).run({});
}

/// The last stage's part: a loss whose backward pass leaves the `tied` weights alone, and fills in
/// `pass` instead.
inline Tensor loss_without_tied_gradient(const Tensor& hidden, const Tensor& targets,
                                         const LossOfHead& loss_of,
                                         const std::vector<Parameter>& tied,
                                         const std::shared_ptr<HeadPass>& pass) {
  const Tensor loss = loss_of(hidden, targets);
  walk_history(loss, [&](std::shared_ptr<Node>& node) {
    for (const Parameter& parameter : tied) {
      if (node == Access::node(parameter)) {
        node = nullptr;
      }
    }
    return node != Access::node(hidden);
  });
  return record(loss, {loss},
                [pass, input = hidden.detach(), targets](const Tensor& gradient, Gradients& to) {
                  // Backward may go on to work in the memory of a gradient of many elements.
                  *pass = {input, targets, gradient.shape().empty() ? gradient : gradient.copy()};
                  to.add(0, gradient);
                });
}

/// `loss_of(hidden, targets)`, when the weights of `stage.tied_head` train. Before the last stage,
/// `hidden` and the result are undefined.
inline Tensor tied_head_loss(Stage& stage, const Tensor& hidden, const Tensor& targets,
                             const LossOfHead& loss_of) {
  const auto pass = std::make_shared<HeadPass>();
  stage.send_back(pass);
  if (hidden.defined()) {
    return loss_without_tied_gradient(hidden, targets, loss_of, stage.tied_head, pass);
  }
  pass->redo = [loss_of, tied = stage.tied_head](const HeadPass& sent) {
    if (sent.input.defined()) {  // Otherwise the loss function made no use of this loss.
      redo_head(sent, loss_of, tied);
    }
  };
  return {};
}

}  // namespace lockstep::detail
