#pragma once

#include <numeric>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/initial_weights.hpp"
#include "lockstep/dist/detail/sharded_weights.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ShardedWeights::ShardedWeights(const LightVector<UnitSpec>& specs,
                                               const Policy& policy, Channel& channel,
                                               const ModelParts& parts, const Granule& granule,
                                               const std::shared_ptr<Disk>& disk)
    : policy_(policy), channel_(channel), parts_(parts) {
  expert_policy_.stage = 3;
  Sharder sharder(channel.shards().size(), granule);
  // Collectives are labelled with these names, so the suffix detects ranks that mix up two models.
  const std::string suffix = channel.model() == 0 ? "" : concat(" of model ", channel.model() + 1);
  for (const UnitSpec& spec : specs) {
    const bool served = spec.expert().ranks > 1;
    Unit& unit = units_.emplace_back(spec.name + suffix, units_.size(), sharder.lay_out(spec),
                                     served ? expert_policy_ : policy, channel, disk, served);
    for (Flat& flat : unit.flats()) {
      for (std::size_t index = 0; index < flat.segments().size(); ++index) {
        const Parameter& parameter = flat.segments()[index].parameter;
        homes_.get_or_add(&state_of(parameter), {&unit, &flat, index, granule(parameter.shape())});
      }
    }
  }
}

LOCKSTEP_INLINE void ShardedWeights::take_initial_weights() {
  const auto piece_here = [&](const Parameter& parameter) {
    if (!parts_.holds(parameter)) {
      return Piece{};
    }
    const Home& home = home_of(parameter);
    return home.flat->weights.piece(home.flat->segments()[home.segment]);
  };
  InitialWeights(*channel_.groups().all, policy_,
                 policy_.shards_optimizer() || channel_.groups().divides_model() ||
                     any_served(units_) || channel_.groups().teams != nullptr)
      .fill(parts_.parameters(), piece_here, [&](const Parameter& parameter) {
        if (parts_.holds(parameter)) {
          const Home& home = home_of(parameter);
          home.flat->weights.bind(home.flat->segments()[home.segment]);
        } else {
          parts_.make_absent(parameter);
        }
      });
  refresh_from_master();
}

LOCKSTEP_INLINE void ShardedWeights::gather_root() {
  if (!std::exchange(root_gathered_, true)) {
    units_.front().unshard();
  }
}

LOCKSTEP_INLINE void ShardedWeights::reshard_all() {
  root_gathered_ = false;
  for (Unit& unit : units_) {
    unit.force_reshard();
  }
}

LOCKSTEP_INLINE Assemble ShardedWeights::assembler_of(const Parameter& parameter,
                                                      bool this_stage_only) {
  Assemble from_shards;
  if (parts_.holds(parameter)) {
    const Home& home = home_of(parameter);
    from_shards = assembler(home.flat->weights.full_precision(),
                            home.flat->segments()[home.segment].range.begin, channel_.shards());
  }
  return parts_.from_holder(parameter, std::move(from_shards), this_stage_only);
}

LOCKSTEP_INLINE void ShardedWeights::lend(const Parameter& parameter, bool in_windows) {
  if (parts_.borrows(parameter)) {
    parts_.lend(parameter, in_windows);
  } else if (parts_.lends(parameter)) {
    home_of(parameter).unit->unshard();
    parts_.lend(parameter, in_windows);
    home_of(parameter).unit->reshard();
  }
}

LOCKSTEP_INLINE void ShardedWeights::all_gather_weights(const std::vector<std::size_t>& units,
                                                        const std::string& name,
                                                        const PointerSet* only) {
  LightVector<Group::Gathered> parts;
  for (const std::size_t unit : units) {
    for (const Flat& flat : units_[unit].flats()) {
      if (policy_.shards_optimizer() && !units_[unit].policy().shards_parameters() &&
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

LOCKSTEP_INLINE void ShardedWeights::refresh_from_master() {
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
    lend(parameter, /*in_windows=*/true);
  }
}

LOCKSTEP_INLINE void ShardedWeights::release_to(LeftoverShards& leftovers,
                                                const std::shared_ptr<Disk>& disk) {
  if (channel_.groups().divides_model()) {
    for (const Parameter& parameter : parts_.parameters()) {
      leftovers.keep(parameter, assembler_of(parameter), disk);
    }
  } else {
    for (const Unit& unit : units_) {
      for (const Flat& flat : unit.flats()) {
        if (policy_.mixed() || (unit.policy().shards_parameters() && !unit.in_use())) {
          leftovers.keep(flat.weights, channel_.shards(), disk);
        }
      }
    }
  }
  homes_.clear();
  units_.clear();
}

}  // namespace lockstep::detail
