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

  Group* all;
  Group* data;    ///< The data-parallel ranks.
  Group* shards;  ///< Those of `data` that one copy of the weights is sharded over.
  // Each of these is null if it has one rank.
  Group* replicas = nullptr;
  Group* pipeline = nullptr;
  Group* tensor = nullptr;
  /// Set by a `Mesh`, so that only a program that shards on one compiles pipelines and slices.
  std::unique_ptr<ModelParts> (*divide)(const LightVector<UnitSpec>&, const MeshGroups&,
                                        const Policy&) = nullptr;
};

}  // namespace lockstep::detail
