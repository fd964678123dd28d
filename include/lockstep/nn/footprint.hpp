#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>

#include "lockstep/nn/dry_run.hpp"

namespace lockstep {

/// One micro-batch: its loss, which `plan` runs, and the bytes of activations and working space
/// that it takes by itself.
struct Footprint {
  /// Gets the model that is planned, and the number of the micro-batch in its step.
  using Loss = std::function<Tensor(Module& model, std::size_t micro_batch)>;

  std::size_t kept = 0;  ///< At the end of forward.
  std::size_t peak = 0;  ///< The most at any moment of forward and backward.
  Loss loss{};
  bool trains = true;  ///< False if it was taken under `NoGrad`, for planning `evaluate`.
};

namespace detail {

/// A loss that can be planned only with `model`, which it calls itself.
inline Footprint::Loss loss_of_only(const Module& model, std::function<Tensor()> loss) {
  return [own = &model, loss = std::move(loss)](Module& planned, std::size_t /*micro_batch*/) {
    if (&planned != own) {
      fail("plan: the footprint is of another model. Take it of the one that is planned");
    }
    return loss();
  };
}

inline Footprint measure_footprint(Module& model, const Footprint::Loss& loss,
                                   std::size_t thread_ranks) {
  const DryRun dry(model, thread_ranks);
  for (const Parameter& parameter : model.parameters()) {
    // Gradients are not activations, so they are formed in memory that is not counted.
    leaf_of(parameter).place = [shape = parameter.shape(), dtype = parameter.dtype()] {
      return Access::over(nullptr, 0, shape, dtype);
    };
  }
  const std::size_t buffers = memory_usage().live.total();
  const Tensor result = loss(model, 0);
  const std::size_t kept = memory_usage().live.total();
  if (result.requires_grad()) {
    result.backward();
  }
  return {kept - std::min(kept, buffers), memory_usage().peak - buffers, loss, graph().recording};
}

}  // namespace detail

/// The footprint of `loss`, which computes one micro-batch's loss with `model`. It comes from a dry
/// run, which computes no values, takes next to no memory and leaves the model as it was. Tensors
/// that `loss` makes are counted, and the integers among them are zeros. `plan` calls `loss` again,
/// so whatever that refers to must last until then. Kernels take working space for each thread, so
/// `thread_ranks` says how many ranks `launch` will divide this machine's cores among.
inline Footprint footprint(Module& model, const std::function<Tensor()>& loss,
                           std::size_t thread_ranks = 1) {
  return detail::measure_footprint(model, detail::loss_of_only(model, loss), thread_ranks);
}

}  // namespace lockstep
