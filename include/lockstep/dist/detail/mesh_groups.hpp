#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "lockstep/comm/mesh.hpp"

namespace lockstep::detail {

/// The groups of a `Mesh`, on either backend. A plain `Comm` is a mesh with only the data axis.
struct MeshGroups {
  explicit MeshGroups(Group& group) : all(&group), data(&group), shards(&group) {}

  template <class Backend>
  MeshGroups(const Comm<Backend>& comm) : MeshGroups(comm.group()) {}

  template <class Backend>
  MeshGroups(const Mesh<Backend>& mesh)
      : all(&mesh.all.group()),
        data(&mesh.data.group()),
        shards(&mesh.shards.group()),
        replicas(unless_alone(mesh.replicas.group())),
        pipeline(unless_alone(mesh.pipeline.group())),
        tensor(unless_alone(mesh.tensor.group())) {}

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

  Group* all;
  Group* data;
  Group* shards;
  // Each of these is null if it has one rank.
  Group* replicas = nullptr;
  Group* pipeline = nullptr;
  Group* tensor = nullptr;

 private:
  static Group* unless_alone(Group& group) { return group.size() > 1 ? &group : nullptr; }
};

}  // namespace lockstep::detail
