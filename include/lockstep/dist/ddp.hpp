#pragma once

#include "lockstep/dist/sharded_model.hpp"

namespace lockstep {

/// Data parallelism: every rank has the whole model, and they average their gradients. A step is
/// `zero_grad`, forward, `backward`, `sync_grads`, and the `step` of any plain optimizer.
class DDP : public ShardedModel {
 public:
  /// Gives every rank rank 0's parameters and buffers. `model` must outlive the wrapper.
  template <class Backend>
  DDP(Module& model, Comm<Backend>& comm, const ShardOptions& options = {},
      detail::Where where = {})
      : ShardedModel({.stage = 0, .options = options, .ddp = true}, model, comm, where) {}
};

}  // namespace lockstep
