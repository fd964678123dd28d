#pragma once

#include <vector>

#include "lockstep/autograd/graph.hpp"

namespace lockstep {
namespace detail {

/// Where this thread's running micro-batch collects its side losses. Null outside `accumulate`.
std::vector<Tensor>*& side_losses();

}  // namespace detail

/// Adds a scalar, such as a router's balance loss, to the loss of the micro-batch that `accumulate`
/// is running. Any layer may call it, on any pipeline stage. It does nothing under `NoGrad`, and so
/// nothing in `evaluate` or `generate`.
void add_side_loss(const Tensor& loss);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/side_loss.ipp"
#endif
