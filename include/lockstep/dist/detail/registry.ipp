#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/registry.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Registry& Registry::of(Group& group) {
  if (!group.extension()) {
    group.extension() = std::make_shared<Registry>(group);
  }
  return static_cast<Registry&>(*group.extension());
}

LOCKSTEP_INLINE std::vector<std::shared_ptr<ShardState>> Registry::models() const {
  std::vector<std::shared_ptr<ShardState>> found;
  for (const Entry& entry : entries_) {
    if (const std::shared_ptr<ShardState> model = entry.sharded()) {
      found.push_back(model);
    }
  }
  return found;
}

LOCKSTEP_INLINE std::shared_ptr<ShardedPlacement> Registry::add(const LightVector<UnitSpec>& specs,
                                                                const MeshGroups& groups,
                                                                const Policy& policy,
                                                                const Granule& granule) {
  free_unneeded();
  const auto leftovers = std::make_shared<LeftoverShards>(group_);
  auto model =
      std::make_shared<ShardedPlacement>(specs, groups, policy, granule, added_++, leftovers);
  free_unneeded();  // The new model may have been made from an old one's shards.
  entries_.push_back({std::shared_ptr<ShardState>(model, model->shard_state()), leftovers});
  return model;
}

LOCKSTEP_INLINE void Registry::unshard(ShardState& model) {
  for (Entry& entry : entries_) {
    if (entry.sharded().get() == &model) {
      model.detach();
      std::exchange(entry.leftovers, std::make_shared<LeftoverShards>(group_))->gather_needed();
    }
  }
}

LOCKSTEP_INLINE void Registry::finish() {
  detach_all();
  free_unneeded();
  for (const Entry& entry : std::exchange(entries_, {})) {
    entry.leftovers->gather_needed();
  }
}

LOCKSTEP_INLINE std::shared_ptr<ShardState> Registry::Entry::sharded() const {
  std::shared_ptr<ShardState> alive = model.lock();
  return alive && alive->attached() ? alive : nullptr;
}

LOCKSTEP_INLINE void Registry::detach_all() const {
  for (const Entry& entry : entries_) {
    if (const std::shared_ptr<ShardState> model = entry.sharded()) {
      model->detach();
    }
  }
}

LOCKSTEP_INLINE void Registry::free_unneeded() {
  if (entries_.empty()) {
    return;
  }
  std::vector<std::int64_t> needed;
  needed.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    needed.push_back(entry.sharded() || entry.leftovers->needed() ? 1 : 0);
  }
  group_.all_reduce_control(needed, Op::max, "which sharded models are in use", caller());
  LightVector<Entry> all = std::exchange(entries_, {});
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (needed[index] != 0) {
      entries_.push_back(std::move(all[index]));
    }
  }
}

LOCKSTEP_INLINE std::shared_ptr<ShardState> shard_state_of(const Parameter& parameter) {
  const std::shared_ptr<Placement> placement = placement_of(parameter);
  return {placement, placement->shard_state()};
}

LOCKSTEP_INLINE Group* group_of(const Parameter& parameter) {
  if (const std::shared_ptr<ShardState> model = shard_state_of(parameter)) {
    return model->groups().all;
  }
  const auto shards =
      std::static_pointer_cast<LeftoverShards>(state_of(parameter).source.shards.lock());
  return shards ? &shards->group() : nullptr;
}

}  // namespace lockstep::detail
