#pragma once

// The weights of a sharded model on one rank: its units, where each parameter is among them, and
// the collectives over the whole model. What happens during a pass is in unit.hpp.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/leftover_shards.hpp"
#include "lockstep/dist/detail/model_parts.hpp"
#include "lockstep/dist/detail/unit.hpp"

namespace lockstep::detail {

/// The unit, flat buffer and segment that hold a parameter.
struct Home {
  Unit* unit;
  Flat* flat;
  std::size_t segment;
  std::size_t granule;        ///< Its optimizers need shard boundaries at multiples of this.
  std::uint64_t version = 0;  ///< When it was last known to be the same on all ranks.
};

class ShardedWeights {
 public:
  /// `specs` has only the parameters that this rank's data-parallel group holds.
  ShardedWeights(const LightVector<UnitSpec>& specs, const Policy& policy, Channel& channel,
                 const ModelParts& parts, const Granule& granule,
                 const std::shared_ptr<Disk>& disk);

  Units& units() { return units_; }
  const Units& units() const { return units_; }
  Home& home_of(const Parameter& parameter) { return homes_.at(&state_of(parameter)); }

  /// Starts every rank from rank 0's weights.
  void take_initial_weights();

  /// Unshards, until the next `reshard_all`, the parameters that belong to no layer.
  void gather_root();
  bool root_gathered() const { return root_gathered_; }

  /// Call before changing the weights, since unsharded copies would go stale.
  void reshard_all();

  /// Returns a function that gives every rank a copy of a parameter, and may outlive this object.
  /// `this_stage_only` leaves out the other stages of a pipeline.
  Assemble assembler_of(const Parameter& parameter, bool this_stage_only = false);

  /// Sends a tied weight's new values to the other pipeline stages that use it. Sending
  /// `in_windows` saves the memory of a whole copy, but blocks the sender, so a step does not.
  void lend(const Parameter& parameter, bool in_windows);

  /// Stages 1 and 2: all-gathers these units' updated weights. If `only` is given, flat buffers
  /// that are not in it are skipped.
  void all_gather_weights(const std::vector<std::size_t>& units, const std::string& name,
                          const PointerSet* only);

  /// Gives every rank's model the master weights, after something other than a step has set them.
  void refresh_from_master();

  /// Frees the units. Weights that are not whole and at full precision here move to `leftovers`.
  void release_to(LeftoverShards& leftovers, const std::shared_ptr<Disk>& disk);

 private:
  const Policy& policy_;
  Policy expert_policy_ = policy_;  // A served expert's owners keep only their shards.
  Channel& channel_;
  const ModelParts& parts_;
  Units units_;
  PointerMap<Home> homes_;
  bool root_gathered_ = false;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/sharded_weights.ipp"
#endif
