#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "lockstep/comm/mesh.hpp"
#include "lockstep/dist/options.hpp"
#include "lockstep/nn/footprint.hpp"
#include "lockstep/parallel/diloco.hpp"

namespace lockstep {

/// The model's whole `footprint`, once for each of its pipeline `stages`. `plan` cuts the model as
/// `shard` does, by `ShardOptions::layer_costs`.
inline std::vector<Footprint> stage_footprints(Module& model, const std::function<Tensor()>& loss,
                                               std::size_t stages) {
  std::vector<Footprint> found(stages, footprint(model, loss));
  return found;
}

struct PlanOptions {
  int world = 1;
  int stage = 0;                  ///< 0 is DDP.
  std::size_t micro_batches = 1;  ///< In a step, over all ranks.
  ShardOptions sharding{};
  bool remote = false;  ///< Whether the ranks are MPI processes.
  /// From `footprint`. Without it, each layer is called once and has no activations.
  Footprint activations{};
  MeshShape mesh{};
  /// From `stage_footprints`. If given, it takes the place of `activations`.
  std::vector<Footprint> stages{};
  /// If a pipeline stage, or a model without any, has more ranks than this, only about so many are
  /// run. Each of the rest gets the figures of the one that is most like it.
  std::size_t most_ranks = 8;
  DiLoCoOptions diloco{};  ///< For `plan<DiLoCo<Opt>>`.
  /// A frozen model that the loss calls too. It is sharded as the planned one is, and counts in its
  /// figures.
  Module* teacher = nullptr;
};

struct RankPlan {
  MemoryBytes held;              ///< Between steps, as `memory_bytes()` will give.
  MemoryBytes at_peak;           ///< At the moment when the rank holds the most.
  std::size_t sent = 0;          ///< Bytes a step. Under DiLoCo it is the mean.
  std::size_t offloaded = 0;     ///< The size of its file in the offload folder.
  std::size_t island_state = 0;  ///< What the islands' own state adds to its part of a checkpoint.
};

}  // namespace lockstep
