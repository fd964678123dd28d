#pragma once

// The weights of a sharded model on one rank: its units, where each parameter is among them, and
// the moves that concern the whole model. What happens during a pass is in unit.hpp.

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

/// Where a parameter is.
struct Home {
  Unit* unit;
  Flat* flat;
  std::size_t segment;
  std::size_t granule;        ///< The multiple at which all its optimizers allow a cut.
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

  /// Precedes any change of the weights.
  void reshard_all();

  /// How all ranks get a copy of a parameter, from whichever hold it. It outlasts this object.
  /// `this_stage_only` leaves out the other stages of a pipeline.
  Assemble assembler_of(const Parameter& parameter, bool this_stage_only = false);

  /// Gives the stages that borrow this parameter its new values. `sparing` saves the memory of a
  /// whole message, but makes the holder wait for them, which a step should not.
  void lend(const Parameter& parameter, bool sparing);

  /// Stages 1 and 2: gives every rank the others' chunks of these units, or of `only` some buffers.
  void all_gather_weights(const std::vector<std::size_t>& units, const std::string& name,
                          const PointerSet* only);

  /// Gives every rank's model the master weights, after something other than a step has set them.
  void publish();

  /// Hands over what this rank does not have whole and at full precision, and frees the units.
  void leave_to(LeftoverShards& leftovers, const std::shared_ptr<Disk>& disk);

 private:
  const Policy& policy_;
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
