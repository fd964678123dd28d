#pragma once

// The sharded models of one group. A step needs them all, because a loss function may call any of
// them. The list also holds the shards that they leave behind, until no rank can read those.

#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/sharded_placement.hpp"

namespace lockstep::detail {

class Registry final : public GroupExtension {
 public:
  static Registry& of(Group& group);

  explicit Registry(Group& group) : group_(group) {}
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only undefined tensors throw, and it holds none.
  ~Registry() override { detach_all(); }

  /// Those that are still sharded, oldest first.
  std::vector<std::shared_ptr<ShardState>> models() const;

  /// Shards a model. Every rank must call it.
  std::shared_ptr<ShardedPlacement> add(const LightVector<UnitSpec>& specs,
                                        const MeshGroups& groups, const Policy& policy,
                                        const Granule& granule);

  /// Makes a model ordinary again, and whole on every rank. Every rank must call it.
  void unshard(ShardState& model);

  /// Called when the ranks' function returns: gathers the weights that can still be read.
  LOCKSTEP_INLINE void finish() override;

 private:
  struct Entry {
    std::weak_ptr<ShardState> model;
    std::shared_ptr<LeftoverShards> leftovers;

    std::shared_ptr<ShardState> sharded() const;
  };

  void detach_all() const;

  /// Frees the leftover shards of each model that no rank can still read.
  void free_unneeded();

  Group& group_;
  LightVector<Entry> entries_;
  std::size_t added_ = 0;
};

/// The sharded model that has `parameter`, or null.
std::shared_ptr<ShardState> shard_state_of(const Parameter& parameter);

/// The ranks that must all take part when `parameter` is read whole, or null if it is this rank's
/// own.
Group* group_of(const Parameter& parameter);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/registry.ipp"
#endif
