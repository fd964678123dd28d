#pragma once

#include <cstddef>
#include <string>

#include "lockstep/core/dtype.hpp"
#include "lockstep/dist/options.hpp"

namespace lockstep::detail {

/// How many forward passes a pipeline stage runs before it takes one forward and one backward pass
/// in turn. With one for each later stage, it waits for every message to cross the link. A second
/// gives it work meanwhile, and costs the activations of those micro-batches.
std::size_t forwards_ahead(std::size_t later_stages, bool overlaps_messages);

/// All that differs between DDP (stage 0) and the stages of ZeRO.
struct Policy {
  int stage = 0;
  DType compute = DType::float32;  ///< The model's own type, and that of the master weights.
  ShardOptions options{};
  /// Set by `DDP`, which leaves the optimizer alone: that reads and clips each parameter's `grad()`
  /// as on one thread, and it is for the user to call `sync_grads`.
  bool ddp = false;

  bool shards_optimizer() const { return stage >= 1; }
  bool shards_gradients() const { return stage >= 2; }
  bool shards_parameters() const { return stage >= 3; }

  bool mixed() const { return options.precision != Precision::full; }
  bool offloads() const { return !options.offload.empty(); }

  DType weight_type() const;
  DType gradient_type() const { return options.half_grads ? weight_type() : compute; }

  /// Whether a layer has to be gathered or widened before it can run, and so is resharded after.
  bool reshards() const { return shards_parameters() || mixed(); }

  /// Whether the optimizer steps a copy of its own. At stage 3 the shard is that copy.
  bool keeps_master(bool frozen) const;

  /// Whether a step's first gradient can be formed where the sum is kept.
  bool forms_in_place(std::size_t world) const;

  bool overlaps(bool remote) const;

  /// Whether a pipeline's messages travel while its stages compute. See `forwards_ahead`.
  bool overlaps_messages(bool remote) const;

  void validate() const;

  /// What every rank must have alike, one to a line.
  std::string describe() const;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/policy.ipp"
#endif
