#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/dry_run.hpp"
#include "lockstep/nn/footprint.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Footprint measure_footprint(Module& model, const Footprint::Loss& loss,
                                            std::size_t thread_ranks) {
  const DryRun dry(model, thread_ranks);
  for (const Parameter& parameter : dry.parameters()) {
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
  const std::array bytes{kept - std::min(kept, buffers), memory_usage().peak - buffers};
  return {bytes[0], bytes[1], loss, graph().recording, bytes};
}

}  // namespace detail

LOCKSTEP_INLINE Footprint footprint(Module& model, const std::function<Tensor()>& loss,
                                    std::size_t thread_ranks) {
  const auto of_this_model = [own = &model, loss](Module& planned, std::size_t /*micro_batch*/) {
    if (&planned != own) {
      detail::fail("plan: the footprint is of another model. Take it of the one that is planned");
    }
    return loss();
  };
  return detail::measure_footprint(model, of_this_model, thread_ranks);
}

}  // namespace lockstep
