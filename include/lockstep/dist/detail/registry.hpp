#pragma once

// The sharded models of one group. A step needs them all, because a loss function may call any of
// them. The list also holds the shards that they leave behind, until no rank can read those.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/sharded_placement.hpp"

namespace lockstep::detail {

class Registry final : public GroupExtension {
 public:
  static Registry& of(Group& group) {
    if (!group.extension()) {
      group.extension() = std::make_shared<Registry>(group);
    }
    return static_cast<Registry&>(*group.extension());
  }

  explicit Registry(Group& group) : group_(group) {}
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only undefined tensors throw, and it holds none.
  ~Registry() override { detach_all(); }

  /// Those that are still sharded, oldest first.
  std::vector<std::shared_ptr<ShardState>> models() const {
    std::vector<std::shared_ptr<ShardState>> found;
    for (const Entry& entry : entries_) {
      if (const std::shared_ptr<ShardState> model = entry.sharded()) {
        found.push_back(model);
      }
    }
    return found;
  }

  /// Shards a model. Every rank must call it.
  std::shared_ptr<ShardedPlacement> add(const LightVector<UnitSpec>& specs,
                                        const MeshGroups& groups, const Policy& policy,
                                        const Granule& granule) {
    free_unneeded();
    const auto leftovers = std::make_shared<LeftoverShards>(group_);
    auto model =
        std::make_shared<ShardedPlacement>(specs, groups, policy, granule, added_++, leftovers);
    free_unneeded();  // The new model may have been made from an old one's shards.
    entries_.push_back({std::shared_ptr<ShardState>(model, model->shard_state()), leftovers});
    return model;
  }

  /// Makes a model ordinary again, and whole on every rank. Every rank must call it.
  void unshard(ShardState& model) {
    for (Entry& entry : entries_) {
      if (entry.sharded().get() == &model) {
        model.detach();
        std::exchange(entry.leftovers, std::make_shared<LeftoverShards>(group_))->gather_needed();
      }
    }
  }

  void finish() override {
    detach_all();
    free_unneeded();
    for (const Entry& entry : std::exchange(entries_, {})) {
      entry.leftovers->gather_needed();
    }
  }

 private:
  struct Entry {
    std::weak_ptr<ShardState> model;
    std::shared_ptr<LeftoverShards> leftovers;

    std::shared_ptr<ShardState> sharded() const {
      std::shared_ptr<ShardState> alive = model.lock();
      return alive && alive->attached() ? alive : nullptr;
    }
  };

  void detach_all() const {
    for (const Entry& entry : entries_) {
      if (const std::shared_ptr<ShardState> model = entry.sharded()) {
        model->detach();
      }
    }
  }

  /// Frees the leftover shards of each model that no rank can still read.
  void free_unneeded() {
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

  Group& group_;
  LightVector<Entry> entries_;
  std::size_t added_ = 0;
};

/// The sharded model that has `parameter`, or null.
inline std::shared_ptr<ShardState> shard_state_of(const Parameter& parameter) {
  const std::shared_ptr<Placement> placement = placement_of(parameter);
  return {placement, placement->shard_state()};
}

/// The ranks that must all take part when `parameter` is read whole, or null if it is this rank's
/// own.
inline Group* group_of(const Parameter& parameter) {
  if (const std::shared_ptr<ShardState> model = shard_state_of(parameter)) {
    return model->groups().all;
  }
  const auto shards =
      std::static_pointer_cast<LeftoverShards>(state_of(parameter).source.shards.lock());
  return shards ? &shards->group() : nullptr;
}

}  // namespace lockstep::detail
