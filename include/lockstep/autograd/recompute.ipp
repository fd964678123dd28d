#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/recompute.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

inline void replay(const std::function<Tensor()>& function, const Context& then,
                   const std::vector<std::weak_ptr<Node>>& nodes) {
  std::size_t made = 0;
  const auto refill = [&](std::shared_ptr<Node> fresh) {
    std::shared_ptr<Node> first = made < nodes.size() ? nodes[made].lock() : nullptr;
    ++made;
    if (!first || first->shape != fresh->shape) {
      return fresh;
    }
    first->backward = std::move(fresh->backward);
    first->version = fresh->version;
    return first;
  };
  const Override recording(graph().recording, true);
  const Override replaying(graph().replaying, true);
  const Override<decltype(Graph::intercept)> intercept(graph().intercept, refill);
  const Override random(context().random, then.random);
  const Override samples(context().samples, then.samples);
  const Override micro_batch(context().micro_batch, then.micro_batch);
  const Override slice(context().slice, then.slice);
  function();
  const bool refilled = std::all_of(nodes.begin(), nodes.end(), [](const auto& node) {
    return node.expired() || node.lock()->backward;
  });
  if (made != nodes.size() || !refilled) {
    fail("a recomputed function ran ", nodes.size(), " ops the first time, and ", made,
         " different ones the second. It must do the same both times");
  }
}

}  // namespace detail

LOCKSTEP_INLINE Tensor recompute(const std::function<Tensor()>& function) {
  detail::Graph& graph = detail::graph();
  if (!graph.recording || graph.intercept) {
    return function();  // There is nothing to keep, or an outer call already drops it.
  }
  const auto nodes = std::make_shared<std::vector<std::weak_ptr<detail::Node>>>();
  const detail::LightFunction<void()> again = [function, nodes, then = detail::context()] {
    detail::replay(function, then, *nodes);
  };
  const auto drop = [&](std::shared_ptr<detail::Node> node) {
    node->backward = nullptr;
    node->recompute = again;
    nodes->push_back(node);
    return node;
  };
  const detail::Override<decltype(graph.intercept)> intercept(graph.intercept, drop);
  return function();
}

}  // namespace lockstep
