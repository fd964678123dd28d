#pragma once

// The weights of a sharded model on one rank: its units, where each parameter is among them, and
// the moves that concern the whole model. What happens during a pass is in unit.hpp.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/initial_weights.hpp"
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
                 const ModelParts& parts, const Granule& granule, const std::shared_ptr<Disk>& disk)
      : policy_(policy), channel_(channel), parts_(parts) {
    Sharder sharder(channel.shards().size(), granule);
    // Ranks compare the names, so they cannot take one model's collective for another's.
    const std::string suffix =
        channel.model() == 0 ? "" : concat(" of model ", channel.model() + 1);
    for (const UnitSpec& spec : specs) {
      Unit& unit = units_.emplace_back(spec.name + suffix, units_.size(), sharder.lay_out(spec),
                                       policy, channel, disk);
      for (Flat& flat : unit.flats()) {
        for (std::size_t index = 0; index < flat.segments().size(); ++index) {
          const Parameter& parameter = flat.segments()[index].parameter;
          homes_.get_or_add(&state_of(parameter),
                            {&unit, &flat, index, granule(parameter.shape())});
        }
      }
    }
  }

  Units& units() { return units_; }
  const Units& units() const { return units_; }
  Home& home_of(const Parameter& parameter) { return homes_.at(&state_of(parameter)); }

  /// Starts every rank from rank 0's weights.
  void take_initial_weights() {
    const auto piece_here = [&](const Parameter& parameter) {
      if (!parts_.holds(parameter)) {
        return Piece{};
      }
      const Home& home = home_of(parameter);
      return home.flat->weights.piece(home.flat->segments()[home.segment]);
    };
    InitialWeights(*channel_.groups().all, policy_,
                   policy_.shards_optimizer() || channel_.groups().divides_model())
        .fill(parts_.parameters(), piece_here, [&](const Parameter& parameter) {
          if (parts_.holds(parameter)) {
            const Home& home = home_of(parameter);
            home.flat->weights.bind(home.flat->segments()[home.segment]);
          } else {
            parts_.make_absent(parameter);
          }
        });
    publish();
  }

  /// Unshards, until the next `reshard_all`, the parameters that belong to no layer.
  void gather_root() {
    if (!std::exchange(root_gathered_, true)) {
      units_.front().unshard();
    }
  }
  bool root_gathered() const { return root_gathered_; }

  /// Precedes any change of the weights.
  void reshard_all() {
    root_gathered_ = false;
    for (Unit& unit : units_) {
      unit.force_reshard();
    }
  }

  /// How all ranks get a copy of a parameter, from whichever hold it. It outlasts this object.
  /// `this_stage_only` leaves out the other stages of a pipeline.
  Assemble assembler_of(const Parameter& parameter, bool this_stage_only = false) {
    Assemble from_shards;
    if (parts_.holds(parameter)) {
      const Home& home = home_of(parameter);
      from_shards = assembler(home.flat->weights.full_precision(),
                              home.flat->segments()[home.segment].range.begin, channel_.shards());
    }
    return parts_.from_holder(parameter, std::move(from_shards), this_stage_only);
  }

  /// Gives the stages that borrow this parameter its new values. `sparing` saves the memory of a
  /// whole message, but makes the holder wait for them, which a step should not.
  void lend(const Parameter& parameter, bool sparing) {
    if (parts_.borrows(parameter)) {
      parts_.lend(parameter, sparing);
    } else if (parts_.lends(parameter)) {
      home_of(parameter).unit->unshard();
      parts_.lend(parameter, sparing);
      home_of(parameter).unit->reshard();
    }
  }

  /// Stages 1 and 2: gives every rank the others' chunks of these units, or of `only` some buffers.
  void all_gather_weights(const std::vector<std::size_t>& units, const std::string& name,
                          const PointerSet* only) {
    LightVector<Group::Gathered> parts;
    for (const std::size_t unit : units) {
      for (const Flat& flat : units_[unit].flats()) {
        if (policy_.shards_optimizer() && !policy_.shards_parameters() &&
            (only == nullptr || only->contains(&flat))) {
          parts.push_back(flat.weights.updated_chunks());
        }
      }
    }
    if (parts.empty()) {
      return;
    }
    const auto arrival = std::make_shared<Request>(
        channel_.start([parts, name, type = policy_.weight_type(), &shards = channel_.shards()](
                           Group& /*data*/, Where where) {
          shards.all_gather(parts, type, "the new weights of " + name, where);
        }));
    for (const std::size_t unit : units) {
      units_[unit].expect(arrival);
    }
  }

  /// Gives every rank's model the master weights, after something other than a step has set them.
  void publish() {
    for (const Unit& unit : units_) {
      for (const Flat& flat : unit.flats()) {
        flat.weights.copy_from_master();
      }
    }
    std::vector<std::size_t> all(units_.size());
    std::iota(all.begin(), all.end(), 0);
    all_gather_weights(all, "the model", nullptr);
    for (Home& home : homes_.values()) {
      home.version = Version::now();
    }
    for (const Parameter& parameter : parts_.parameters()) {
      lend(parameter, /*sparing=*/true);
    }
  }

  /// Hands over what this rank does not have whole and at full precision, and frees the units.
  void leave_to(LeftoverShards& leftovers, const std::shared_ptr<Disk>& disk) {
    if (channel_.groups().divides_model()) {
      for (const Parameter& parameter : parts_.parameters()) {
        leftovers.keep(parameter, assembler_of(parameter), disk);
      }
    } else {
      for (const Unit& unit : units_) {
        for (const Flat& flat : unit.flats()) {
          if (policy_.mixed() || (policy_.shards_parameters() && !unit.in_use())) {
            leftovers.keep(flat.weights, channel_.shards(), disk);
          }
        }
      }
    }
    homes_.clear();
    units_.clear();
  }

 private:
  const Policy& policy_;
  Channel& channel_;
  const ModelParts& parts_;
  Units units_;
  PointerMap<Home> homes_;
  bool root_gathered_ = false;
};

}  // namespace lockstep::detail
