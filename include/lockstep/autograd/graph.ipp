#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/autograd/graph.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/kernels/fold.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Node::~Node() {
  backward = nullptr;
  recompute = nullptr;
  while (!inputs.empty()) {
    const std::shared_ptr<Node> input = std::move(inputs.back());
    inputs.pop_back();
    if (input.use_count() == 1) {
      inputs.append(input->inputs);
    }
  }
}

LOCKSTEP_INLINE Graph& graph() {
  thread_local Graph mine;
  return mine;
}

/// Numbers a new node. Its inputs may come from another thread, as when a branch of the model runs
/// under `std::async`. Such a helper has neither its rank's counter nor its rank's random state.
inline void number_node(Node& node) {
  Graph& mine = graph();
  node.graph = &mine;
  for (const std::shared_ptr<Node>& input : node.inputs) {
    if (input && !input->leaf) {
      node.number = std::max(node.number, input->number + 1);
      node.graph = input->graph != &mine ? input->graph : node.graph;
    }
  }
  const RandomState& random = context().random;
  const bool is_helper = node.graph != &mine && context().samples.empty() && random.seed == 0 &&
                         random.parameters == 0 && random.step == 0;
  if (!is_helper) {
    node.graph = &mine;
    node.number = std::max(node.number, mine.next_number);
    mine.next_number = node.number + 1;
  } else if (random.site != 0) {
    fail("dropout ran on another thread than the rest of forward, where it has no seed or step ",
         "and would draw the same mask every time. Run it on the thread that calls backward");
  }
}

LOCKSTEP_INLINE void enlist(const std::shared_ptr<Node>& node) {
  number_node(*node);
  if (graph().recorded != nullptr) {
    graph().recorded->push_back(node);
  }
}

LOCKSTEP_INLINE void add_tensors(const Tensor& left, const Tensor& right, const Tensor& sum) {
  add_values(Access::bytes(left), Access::bytes(right), Access::bytes(sum), sum.dtype(),
             sum.numel());
}

}  // namespace detail

LOCKSTEP_INLINE bool Tensor::requires_grad() const {
  return node_ && !(node_->leaf && node_->leaf->frozen);
}

LOCKSTEP_INLINE Tensor Tensor::grad() const {
  return node_ && node_->leaf ? node_->leaf->gradient : Tensor();
}

LOCKSTEP_INLINE void Gradients::add(std::size_t input, const Tensor& gradient) {
  if (!wanted(input)) {
    return;
  }
  answered_[input] = true;
  detail::Node& to = *node_.inputs[input];
  if (gradient.shape() != to.shape || gradient.dtype() != to.dtype) {
    detail::fail("input ", input, " of an op is ", detail::describe(to.shape), " ", to.dtype,
                 ", but its gradient is ", detail::describe(gradient.shape()), " ",
                 gradient.dtype());
  }
  if (!to.pending.defined() && !to.leaf) {
    to.pending = readable_by(to, gradient);
  } else if (const Sink into = sink(input); into.accumulate) {
    detail::add_tensors(into.tensor, gradient, into.tensor);
  } else {
    detail::convert(detail::Access::bytes(gradient), to.dtype, detail::Access::bytes(into.tensor),
                    to.dtype, gradient.numel());
  }
}

LOCKSTEP_INLINE Gradients::Sink Gradients::sink(std::size_t input) {
  if (!wanted(input)) {
    detail::fail("input ", input, " of an op needs no gradient; check wanted() before sink()");
  }
  answered_[input] = true;
  detail::Node& to = *node_.inputs[input];
  const bool accumulate = to.pending.defined();
  if (!accumulate) {
    to.pending = fresh(to);
  } else if (!to.leaf && !detail::Access::unshared(to.pending)) {
    to.pending = to.pending.copy();
  }
  return {to.pending, accumulate};
}

LOCKSTEP_INLINE void Gradients::require_all() const {
  for (std::size_t input = 0; input < answered_.size(); ++input) {
    if (wanted(input) && !answered_[input]) {
      detail::fail("the backward function of the op recorded at ", node_.where.text(),
                   " gave no gradient to input ", input, ", of shape ",
                   detail::describe(node_.inputs[input]->shape), ". Call add(", input,
                   ", gradient), or none(", input, ") if it is meant to have none");
    }
  }
}

LOCKSTEP_INLINE Tensor Gradients::readable_by(const detail::Node& node, const Tensor& gradient) {
  detail::Version& version = detail::Access::values(gradient).version;
  if (detail::Access::unshared(gradient) && version.value() <= detail::Version::limit()) {
    version.clear();
  }
  return version.value() > node.version ? gradient.copy() : gradient.detach();
}

LOCKSTEP_INLINE Tensor Gradients::fresh(const detail::Node& node) {
  if (!node.leaf) {
    return Tensor::empty(node.shape, node.dtype);
  }
  if (node.leaf->place) {
    return node.leaf->place();
  }
  Tensor gradient = detail::Access::over(nullptr, 0, node.shape, node.dtype);
  detail::Access::values(gradient).allocate(gradient.numel(), detail::Category::grads);
  return gradient;
}

LOCKSTEP_INLINE Tensor record(const Tensor& output, const std::vector<Tensor>& inputs,
                              detail::Backward backward, detail::Where where) {
  Tensor result = output.detach();
  detail::Graph& graph = detail::graph();
  if (!graph.recording ||
      !detail::any_where(inputs, [](const Tensor& input) { return input.requires_grad(); })) {
    return result;
  }
  auto node = std::make_shared<detail::Node>();
  node->version = detail::Version::now();
  node->shape = output.shape();
  node->dtype = output.dtype();
  node->backward = std::move(backward);
  node->where = where;
  for (const Tensor& input : inputs) {
    node->inputs.push_back(input.requires_grad() ? detail::Access::node(input) : nullptr);
  }
  detail::enlist(node);
  detail::Access::node(result) = graph.intercept ? graph.intercept(std::move(node)) : node;
  return result;
}

}  // namespace lockstep
