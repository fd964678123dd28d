#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/side_loss.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::vector<Tensor>*& side_losses() {
  thread_local std::vector<Tensor>* list = nullptr;
  return list;
}

}  // namespace detail

LOCKSTEP_INLINE void add_side_loss(const Tensor& loss) {
  if (!loss.defined() || loss.numel() != 1) {
    detail::fail("add_side_loss takes one number, the micro-batch's mean, but got ",
                 loss.defined() ? "shape " + detail::describe(loss.shape()) : "no tensor");
  }
  detail::Graph& graph = detail::graph();
  if (!graph.recording) {
    return;
  }
  if (detail::context().slice) {
    detail::fail("add_side_loss was called in a slice of a split layer, which only one rank ",
                 "runs. Call it outside TensorParallel::sum");
  }
  // A node made here fixes this term's place in each sum of gradients, wherever a pipeline is cut.
  // The caller cannot keep that node, so a pipeline need not watch it.
  const detail::Override<decltype(graph.recorded)> unwatched(graph.recorded, nullptr);
  const Tensor term =
      record(loss, {loss}, [](const Tensor& gradient, Gradients& to) { to.add(0, gradient); });
  if (graph.replaying) {
    return;
  }
  if (detail::side_losses() != nullptr) {
    detail::side_losses()->push_back(term);
  } else if (!detail::dry_run()) {
    detail::fail("add_side_loss was called outside accumulate, or on another thread than its loss ",
                 "function, where nothing would train it. Train through accumulate, and run the ",
                 "model under NoGrad for inference");
  }
}

}  // namespace lockstep
