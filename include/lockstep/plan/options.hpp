#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "lockstep/comm/mesh.hpp"
#include "lockstep/dist/options.hpp"
#include "lockstep/nn/footprint.hpp"
#include "lockstep/parallel/detail/partition.hpp"

namespace lockstep {

/// One stage of a pipeline that is to be planned.
struct StageFootprint {
  double share = 1;        ///< Of the model's arithmetic, by the costs that balanced the stages.
  Footprint::Loss loss{};  ///< Of the whole model.
};

/// The stages into which `shard` cuts `model`, given these `layer_costs`.
inline std::vector<StageFootprint> stage_footprints(Module& model,
                                                    const std::function<Tensor()>& loss,
                                                    std::size_t stages,
                                                    std::size_t /*thread_ranks*/ = 1,
                                                    const std::vector<double>& layer_costs = {}) {
  const detail::Partition partition(detail::find_units(model), stages, 1, layer_costs);
  std::vector<StageFootprint> found(stages, {.loss = detail::loss_of_only(model, loss)});
  for (std::size_t stage = 0; stages > 1 && stage < stages; ++stage) {
    found[stage].share = partition.shares()[stage];
  }
  return found;
}

struct PlanOptions {
  int world = 1;
  int stage = 0;                  ///< 0 is DDP.
  std::size_t micro_batches = 1;  ///< In a step, over all ranks.
  ShardOptions sharding{};
  bool remote = false;  ///< Whether the ranks are MPI processes.
  /// Without it, each layer is called once and has no activations.
  Footprint activations{};
  MeshShape mesh{};
  /// From `stage_footprints`. If given, it takes the place of `activations`.
  std::vector<StageFootprint> stages{};
  /// If a pipeline stage, or a model without any, has more ranks than this, only about so many are
  /// run. Each of the rest gets the figures of the one that is most like it.
  std::size_t most_ranks = 8;
};

struct RankPlan {
  MemoryBytes held;           ///< Between steps, as `memory_bytes()` will give.
  MemoryBytes at_peak;        ///< At the moment when the rank holds the most.
  std::size_t sent = 0;       ///< Bytes a step.
  std::size_t offloaded = 0;  ///< The size of its file in the offload folder.
};

}  // namespace lockstep
