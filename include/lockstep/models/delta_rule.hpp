#pragma once

// The gated delta rule: linear attention, in which each head has a matrix for its state. See
// `DeltaStep` for one token's arithmetic.

#include <cstddef>

#include "lockstep/models/token_places.hpp"

namespace lockstep::detail {

/// Each is [batch, time, ...]. Consecutive value heads share a head of queries and keys.
struct DeltaInputs {
  Tensor queries;  ///< key_heads * key_width
  Tensor keys;     ///< key_heads * key_width
  Tensor values;   ///< value_heads * value_width
  Tensor decays;   ///< value_heads
  Tensor betas;    ///< value_heads
};

/// Returns the shape of the values. The state is zero at the start of each document.
Tensor delta_rule(const DeltaInputs& inputs, std::size_t key_heads, const TokenPlaces& places);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/delta_rule.ipp"
#endif
