#pragma once

// --pipeline, --tensor, --slices and --shard-size: how the ranks divide the model and the batch.

#include <cstddef>

#include "lockstep/comm/mesh.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

inline MeshShape mesh_shape(const Settings& settings) {
  return {.pipeline = static_cast<int>(settings.pipeline),
          .tensor = static_cast<int>(settings.tensor),
          .shard_size = static_cast<int>(settings.shard_size)};
}

inline std::size_t slices_of(const Settings& settings) {
  return settings.slices.value_or(settings.tensor);
}

inline std::size_t data_parallel_ranks(const Settings& settings) {
  return settings.world / (settings.pipeline * settings.tensor);
}

/// Refuses flags that make no layout of the world.
inline void check_layout(const Settings& settings) {
  if (settings.world % (settings.pipeline * settings.tensor) != 0) {
    refuse_call("--pipeline ", settings.pipeline, " and --tensor ", settings.tensor,
                " need a multiple of ", settings.pipeline * settings.tensor,
                " ranks, but --world is ", settings.world);
  }
  if (slices_of(settings) % settings.tensor != 0) {
    refuse_call("--tensor ", settings.tensor, " must divide --slices, which is ",
                slices_of(settings), settings.resume ? " for the whole of this run" : "");
  }
  if (settings.shard_size != 0 && data_parallel_ranks(settings) % settings.shard_size != 0) {
    refuse_call("--shard-size ", settings.shard_size, " must divide the number of data-parallel ",
                "ranks, which is ", data_parallel_ranks(settings));
  }
}

}  // namespace lockstep::trainer
