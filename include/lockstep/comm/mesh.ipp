#pragma once

#include "lockstep/comm/mesh.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE int data_ranks(int world, const MeshShape& shape) {
  if (shape.pipeline < 1 || shape.tensor < 1 || world % shape.pipeline != 0 ||
      world / shape.pipeline % shape.tensor != 0) {
    fail("a world of ", world, " ranks is not a multiple of ", shape.pipeline,
         " pipeline stages x ", shape.tensor, " tensor-parallel ranks");
  }
  const int data = world / shape.pipeline / shape.tensor;
  if (shape.shard_size < 0 || (shape.shard_size > 0 && data % shape.shard_size != 0)) {
    fail("a shard size of ", shape.shard_size, " does not divide the ", data,
         " data-parallel ranks");
  }
  return data;
}

LOCKSTEP_INLINE std::size_t team_size(std::size_t data, const MeshShape& shape,
                                      std::size_t islands) {
  return MeshGroups::team_size(data, static_cast<std::size_t>(std::max(shape.shard_size, 1)),
                               islands);
}

}  // namespace lockstep::detail
