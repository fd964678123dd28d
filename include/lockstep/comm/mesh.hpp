#pragma once

// A mesh is how a program asks for pipelines and tensor parallelism, so this header brings them in.
// It belongs to the layer `parallel`: nothing in `comm` or `dist` may include it.

#include <algorithm>
#include <cstddef>

#include "lockstep/autograd/ops/reshape.hpp"
#include "lockstep/comm/comm.hpp"
#include "lockstep/parallel/detail/divided_model.hpp"

namespace lockstep {

/// How many ranks lie along each axis. Those that are left over are data-parallel.
struct MeshShape {
  int pipeline = 1;    ///< Stages that each hold some of the layers.
  int tensor = 1;      ///< Ranks that share each layer.
  int shard_size = 0;  ///< Data-parallel ranks that shard one copy of the model; 0 for all.
};

namespace detail {

/// The length of the data axis. Fails if `world` ranks cannot take this shape.
int data_ranks(int world, const MeshShape& shape);

/// How many of the `data` axis's ranks run an island together. Without islands it is all of them.
std::size_t team_size(std::size_t data, const MeshShape& shape, std::size_t islands);

}  // namespace detail

/// The ranks laid out as [pipeline, data, tensor], so that those which talk most are neighbours,
/// and most likely on one machine. Each member is this rank's group along one axis.
template <class Backend>
class Mesh {
 public:
  /// Every rank of `world` must call it, with the same shape.
  Mesh(Comm<Backend>& world, const MeshShape& shape, detail::Where where = {})
      : Mesh(world, shape, checked_data_ranks(world, shape, where)) {}

  /// Lets a mesh stand for a `Comm` in `shard` and the ZeRO optimizers.
  operator detail::MeshGroups() const {
    const auto unless_alone = [](const Comm<Backend>& axis) {
      return axis.size() > 1 ? &axis.group() : nullptr;
    };
    detail::MeshGroups groups(all);
    groups.data = &data.group();
    groups.shards = &shards.group();
    groups.replicas = unless_alone(replicas);
    groups.pipeline = unless_alone(pipeline);
    groups.tensor = unless_alone(tensor);
    groups.least_team = least_team_;
    groups.divide = detail::divide_model;
    return groups;
  }

  Comm<Backend> all;       ///< The whole world.
  Comm<Backend> tensor;    ///< Holds the slices of the same layers, and reads the same samples.
  Comm<Backend> data;      ///< Holds the same weights, and reads different samples.
  Comm<Backend> pipeline;  ///< Holds the layers in order, and reads the same samples.
  Comm<Backend> shards;    ///< The part of `data` that holds one copy of those weights.
  Comm<Backend> replicas;  ///< The part of `data` that holds the same shard of them.

 private:
  Mesh(Comm<Backend>& world, const MeshShape& shape, int data_ranks)
      : all(world.group()),
        tensor(axis(world, shape.tensor, 1)),
        data(axis(world, data_ranks, shape.tensor)),
        pipeline(axis(world, shape.pipeline, data_ranks * shape.tensor)),
        shards(axis(data, shape.shard_size == 0 ? data_ranks : shape.shard_size, 1)),
        replicas(axis(data, data_ranks / shards.size(), shards.size())),
        least_team_(static_cast<std::size_t>(std::max(shape.shard_size, 1))) {}

  static detail::Group& axis(const Comm<Backend>& ranks, int count, int stride) {
    return ranks.group().axis(static_cast<std::size_t>(count), static_cast<std::size_t>(stride));
  }

  static int checked_data_ranks(Comm<Backend>& world, const MeshShape& shape, detail::Where where) {
    world.group().agree_on("the mesh",
                           detail::concat("pipeline ", shape.pipeline, "\ntensor ", shape.tensor,
                                          "\nshard_size ", shape.shard_size),
                           where);
    return detail::data_ranks(world.size(), shape);
  }

  std::size_t least_team_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/mesh.ipp"
#endif
