#pragma once

#include <functional>
#include <memory>

#include "lockstep/autograd/graph.hpp"

namespace lockstep::detail {

/// Shows `visit` the node of `result`, and then the inputs of each node for which it returns true.
/// By setting an input to null, it tells backward that the gradient is not wanted there.
void walk_history(const Tensor& result, const std::function<bool(std::shared_ptr<Node>&)>& visit);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/history.ipp"
#endif
