#pragma once

#include <memory>

#include "lockstep/comm/comm.hpp"
#include "lockstep/dist/take_over.hpp"

namespace lockstep {

/// Data parallelism: every rank has the whole model, and they average their gradients. A step is
/// `zero_grad`, forward, `backward`, `sync_grads`, and the `step` of any plain optimizer.
class DDP : public Module {
 public:
  /// Gives every rank rank 0's parameters and buffers. `model` must outlive the wrapper.
  template <class Backend>
  DDP(Module& model, Comm<Backend>& comm, const ShardOptions& options = {},
      detail::Where where = {})
      : model_(model) {
    add_module("", std::shared_ptr<Module>(std::shared_ptr<Module>(), &model));  // Not owned.
    if (options.precision != Precision::full || !options.offload.empty()) {
      detail::fail(
          "DDP leaves the optimizer alone, so it has no master weights to keep or state to ",
          "offload. Use ShardedOptimizer at stage 0 for those");
    }
    const detail::Caller caller(where);
    engine_ = detail::take_over(detail::find_units(model), comm.group(), 0, options,
                                [](const Shape&) { return std::size_t{1}; });
  }

  Tensor forward(const Tensor& input) override { return model_(input); }

  /// Leaves the mean of the ranks' gradients in every parameter's `grad()`. Most of the work has
  /// been done during backward. After `accumulate`, none is left.
  void sync_grads(detail::Where where = {}) {
    const detail::Caller caller(where);
    engine_->finish_gradients();
  }

 private:
  Module& model_;
  std::shared_ptr<detail::Engine> engine_;
};

}  // namespace lockstep
