#pragma once

// Training with matrix products in integers.

#include "lockstep/nn/layers.hpp"

namespace lockstep {

/// Makes each `Linear` of `model` round the factors of its three products: the forward one, and
/// those for the gradients of its input and its weight. Weights, activations, gradients and
/// adapters stay float32. The results are the same on every CPU, and a token's output does not
/// depend on the other tokens. It has no effect on a layer in float64, or in q8 or q4, which have
/// products of their own.
void set_matmul(Module& model, Matmul matmul);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/matmul.ipp"
#endif
