#pragma once

// Recomputation keeps a function's nodes but drops their backward functions, which are what holds
// activations. When backward reaches the first of them, the function runs again and puts them back.
// The history itself never changes, so neither do the bits, nor the moment a gradient is final.

#include <functional>

#include "lockstep/autograd/graph.hpp"
#include "lockstep/core/light/function.hpp"

namespace lockstep {

/// Returns `function()`, but keeps none of its activations: backward runs it again, with the same
/// random numbers. It must capture its tensors by value.
Tensor recompute(const std::function<Tensor()>& function);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/recompute.ipp"
#endif
