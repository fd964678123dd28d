#pragma once

#include <cstddef>

#include "lockstep/core/dtype.hpp"

namespace lockstep {

/// One micro-batch of a language model's loss and its backward pass.
struct Workload {
  std::size_t samples = 1;
  std::size_t context = 1;
  DType dtype = DType::float32;  ///< Of the arithmetic: float32 or float64.
  bool recompute = false;        ///< Whether each block is recomputed.
};

/// The bytes of activations and working space that a `Workload` holds, besides the caller's ids and
/// targets. Frozen parameters can only lower them.
struct Footprint {
  std::size_t kept = 0;   ///< At the end of forward.
  std::size_t head = 0;   ///< The most during the head's forward and backward.
  std::size_t block = 0;  ///< The most from then on, which is during the last block's backward.
  std::size_t freed = 0;  ///< By each block's backward.
};

}  // namespace lockstep
