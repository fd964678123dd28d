#pragma once

// To follow a gradient through DDP and ZeRO, read this folder in this order:
//
//   policy.hpp
//       What differs between the stages?
//   unit_spec.hpp, layout.hpp
//       Which parameters form a unit, and who owns which shard of it?
//   flat_weights.hpp, flat_gradients.hpp, unit.hpp
//       How is a unit gathered and freed?
//   channel.hpp
//       How do collectives run while the rank computes?
//   reducer.hpp
//       How do the micro-batches' gradients become their mean?
//   call_log.hpp, scheduler.hpp
//       When does each of those happen?
//   shard_state.hpp
//       What joins those parts?
//   sharded_placement.hpp
//       What does an optimizer see of them?
//   step_models.hpp, step.hpp
//       How does accumulate drive them through a step's micro-batches?

#include <cstddef>
#include <string>

#include "lockstep/core/dtype.hpp"
#include "lockstep/dist/options.hpp"

namespace lockstep::detail {

/// The number of warm-up forward passes in a pipeline stage's 1F1B schedule. With one for each
/// later stage, it sits idle while each message travels. With two it has work meanwhile, but keeps
/// the activations of twice as many micro-batches.
std::size_t forwards_ahead(std::size_t later_stages, bool overlaps_messages);

/// All that differs between DDP (stage 0) and the stages of ZeRO.
struct Policy {
  static constexpr std::size_t most_islands = 1024;

  int stage = 0;
  DType compute = DType::float32;  ///< The model's own type, and that of the master weights.
  ShardOptions options{};
  /// Set by `DDP`. The optimizer then reads and clips each parameter's `grad()` as on one thread,
  /// and the user must call `sync_grads`.
  bool ddp = false;

  // The paper's P_os, P_os+g and P_os+g+p.
  bool shards_optimizer() const { return stage >= 1; }
  bool shards_gradients() const { return stage >= 2; }
  bool shards_parameters() const { return stage >= 3; }

  bool mixed() const { return options.precision != Precision::full; }
  bool offloads() const { return !options.offload.empty(); }

  DType weight_type() const;
  DType gradient_type() const { return options.half_grads ? weight_type() : compute; }

  /// Whether a layer's weights must be all-gathered, or cast up from 16 bits, before it runs. That
  /// temporary copy is freed afterwards.
  bool reshards() const { return shards_parameters() || mixed(); }

  /// Whether the optimizer updates master weights that are separate from the model's. At stage 3 in
  /// full precision it updates the model's shard directly.
  bool keeps_master(bool frozen) const;

  /// Whether backward can write a step's first gradient straight into the sum, with no copy.
  bool writes_sum_directly(std::size_t world) const;

  /// Whether collectives run on a helper thread. `remote` says that the ranks are processes.
  bool overlaps(bool remote) const;

  /// Whether a pipeline's messages travel while its stages compute. See `forwards_ahead`.
  bool overlaps_messages(bool remote) const;

  void validate() const;

  /// The settings that all ranks must agree on, one to a line.
  std::string describe() const;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/policy.ipp"
#endif
