#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "lockstep/comm/comm.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

class ModelParts;
struct Policy;
struct UnitSpec;

/// The groups of a `Mesh`, on either backend. A plain `Comm` is a mesh with only the data axis.
struct MeshGroups {
  explicit MeshGroups(Group& group) : all(&group), data(&group), shards(&group) {}

  template <class Backend>
  MeshGroups(const Comm<Backend>& comm) : MeshGroups(comm.group()) {}

  static std::size_t rank_in(const Group* axis) { return axis != nullptr ? axis->rank() : 0; }
  static std::size_t size_of(const Group* axis) { return axis != nullptr ? axis->size() : 1; }

  /// Whether some parameters are held by other ranks than those of `data`.
  bool divides_model() const { return pipeline != nullptr || tensor != nullptr; }

  /// Reduces control values over the ranks that hold the parts of one model.
  void all_reduce_over_model(std::span<std::int64_t> values, Op op, std::string_view label,
                             Where where) const {
    for (Group* axis : {tensor, pipeline}) {
      if (axis != nullptr) {
        axis->all_reduce_control(values, op, label, where);
      }
    }
  }

  /// The least multiple of `least` that divides the `ranks`, and leaves no team without an island.
  /// Without islands, all the ranks are one team.
  static std::size_t team_size(std::size_t ranks, std::size_t least, std::size_t islands) {
    std::size_t size = least;
    while (size < ranks && (ranks % size != 0 || ranks / size > islands)) {
      size += least;
    }
    return size;
  }

  /// Cuts the data-parallel ranks into teams of equal size. A team is consecutive ranks that shard
  /// one copy of the model, and run islands one after the other.
  void form_teams(std::size_t islands) {
    const std::size_t size = team_size(data->size(), least_team, islands);
    whole_axis = data;
    teams = &data->axis(data->size() / size, size);
    shards = data = &data->axis(size, 1);
    replicas = nullptr;
  }

  /// The data-parallel ranks of all teams.
  Group& all_data() const { return teams != nullptr ? *whole_axis : *data; }

  Group* all;
  Group* data;    ///< The data-parallel ranks, or with islands those of this rank's team.
  Group* shards;  ///< Those of `data` that one copy of the weights is sharded over.
  // Each of these is null if it has one rank.
  Group* replicas = nullptr;
  Group* pipeline = nullptr;
  Group* tensor = nullptr;
  // These two are null without islands.
  Group* teams = nullptr;  ///< The rank of each team that holds the same shards as this one.
  Group* whole_axis = nullptr;
  std::size_t least_team = 1;  ///< A mesh's shard size, which divides a team's.
  /// Set by a `Mesh`, so that only a program that shards on one compiles pipelines and slices.
  std::unique_ptr<ModelParts> (*divide)(const LightVector<UnitSpec>&, const MeshGroups&,
                                        const Policy&) = nullptr;
};

}  // namespace lockstep::detail
