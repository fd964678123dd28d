#pragma once

// Dry runs of a model that is divided between ranks: one for each pipeline stage, in their order,
// each as its first tensor rank would run it.

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/nn/footprint.hpp"
#include "lockstep/nn/tensor_parallel.hpp"
#include "lockstep/parallel/detail/pipeline.hpp"

namespace lockstep {

/// What one micro-batch takes in one pipeline stage.
struct StageFootprint {
  Footprint pass{};
  double share = 1;  ///< Of the model's arithmetic, by the costs that balanced the stages.
  std::size_t to_neighbours = 0;  ///< The bytes of its output, and of its input's gradient.
  bool redoes_head = false;  ///< Whether a tied head's input goes back in place of its gradient.
  std::vector<std::size_t> to_tensor_ranks{};  ///< The bytes that each of those sends the others.
};

namespace detail {

/// Counts what `GroupSliceRanks` would send.
class PlannedSliceRanks final : public SliceRanks {
 public:
  using SliceRanks::SliceRanks;

  /// By tensor rank, since this thread last cleared it.
  static std::vector<std::size_t>& sent() {
    thread_local std::vector<std::size_t> bytes;
    return bytes;
  }

  void add(const Tensor& term, void* /*sum*/, bool /*first*/, bool /*in_reverse*/) const override {
    sent().resize(size);
    for (std::size_t peer = 0; peer < size; ++peer) {
      sent()[peer] +=
          (term.numel() - chunk_at(term.numel(), size, peer).size()) * size_of(term.dtype());
    }
  }

  void share(void* /*sum*/, std::size_t count, DType dtype) const override {
    for (std::size_t peer = 0; peer < size; ++peer) {
      sent()[peer] += chunk_at(count, size, peer).size() * (size - 1) * size_of(dtype);
    }
  }
};

}  // namespace detail

/// Stands for `tensor_parallel` on `ranks` ranks, in a model that is only to be planned.
inline TensorParallel planned_tensor_parallel(std::size_t ranks, std::size_t slices) {
  if (ranks == 0) {
    detail::fail("planned_tensor_parallel: there must be at least one rank");
  }
  return TensorParallel(slices, std::make_shared<detail::PlannedSliceRanks>(ranks));
}

/// `footprint` for each of `stages` pipeline stages, cut as `shard` would with these `layer_costs`.
inline std::vector<StageFootprint> stage_footprints(Module& model,
                                                    const std::function<Tensor()>& loss,
                                                    std::size_t stages,
                                                    std::size_t thread_ranks = 1,
                                                    const std::vector<double>& layer_costs = {}) {
  const detail::Partition partition(detail::find_units(model), stages, 1, layer_costs);
  std::vector<StageFootprint> found(stages);
  for (std::size_t index = 0; index < stages; ++index) {
    if (stages > 1) {
      found[index].share = partition.shares()[index];
    }
    detail::PlannedSliceRanks::sent().clear();
    found[index].pass = footprint(model, loss, thread_ranks);
    found[index].to_tensor_ranks = detail::PlannedSliceRanks::sent();
  }
  return found;
}

}  // namespace lockstep
