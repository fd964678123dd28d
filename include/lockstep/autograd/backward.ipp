#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/autograd/backward.hpp"
#include "lockstep/autograd/dry_scope.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE BackwardPass::BackwardPass(const Tensor& loss, double weight)
    : seed_(seed_of(loss, weight)) {
  const std::shared_ptr<Node> root = root_of(loss);
  DryScope* const dry = DryScope::active();
  if (dry != nullptr) {
    dry->reach(root);
  }
  PointerSet seen;
  seen.insert(root.get());
  nodes_.push_back(root);
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    const Node& node = *nodes_[index];
    for (const std::shared_ptr<Node>& input : node.inputs) {
      if (input && seen.insert(input.get())) {
        if (dry != nullptr) {
          dry->reach(input);
        }
        (input->leaf ? leaves_ : nodes_).push_back(input);
      }
      if (input && input->leaf) {
        input->leaf->first_use = std::min(input->leaf->first_use, node.number);
      }
    }
  }
  sort_nodes();
}

LOCKSTEP_INLINE BackwardPass::~BackwardPass() {
  for (const std::shared_ptr<Node>& node : nodes_) {
    node->pending = {};
  }
  for (const std::shared_ptr<Node>& node : leaves_) {
    if (!node->leaf->place) {
      node->pending = {};
    }
    node->leaf->first_use = never;
  }
}

LOCKSTEP_INLINE void BackwardPass::require_history() const {
  for (const std::shared_ptr<Node>& node : nodes_) {
    if (!node->backward && !node->recompute) {
      fail("backward has already run through this tensor and freed its history. Add the losses ",
           "and call backward once, compute the tensor again, or detach() it if it is a constant");
    }
  }
}

LOCKSTEP_INLINE void BackwardPass::run(const LightVector<std::shared_ptr<Observer>>& observers) {
  const NoGrad no_grad;
  nodes_.back()->pending = std::move(seed_);
  for (; !nodes_.empty(); nodes_.pop_back()) {
    for (const std::shared_ptr<Observer>& observer : observers) {
      observer->reach(nodes_.back()->number);
    }
    run_node(*nodes_.back());
  }
  for (const std::shared_ptr<Observer>& observer : observers) {
    observer->end_backward();
  }
  for (const std::shared_ptr<Node>& node : leaves_) {
    add_to_gradient(*node);
  }
}

LOCKSTEP_INLINE Tensor BackwardPass::seed_of(const Tensor& loss, double weight) {
  if (loss.numel() != 1) {
    fail("backward needs a scalar, but the shape is ", describe(loss.shape()));
  }
  if (!loss.requires_grad()) {
    fail("backward: this tensor depends on no trainable parameter, or was computed under NoGrad");
  }
  const Override undated(Version::limit(), Version::now());
  return Tensor::full(loss.shape(), weight, loss.dtype());
}

LOCKSTEP_INLINE std::shared_ptr<Node> BackwardPass::root_of(const Tensor& loss) {
  const Override recording(graph().recording, true);
  const auto pass_on = [](const Tensor& gradient, Gradients& inputs) { inputs.add(0, gradient); };
  return Access::node(Access::node(loss)->leaf ? record(loss, {loss}, pass_on) : loss);
}

LOCKSTEP_INLINE void BackwardPass::sort_nodes() {
  LightVector<std::shared_ptr<Node>> found = std::exchange(nodes_, {});
  std::vector<std::size_t> keys(found.size());
  for (std::size_t index = 0; index < keys.size(); ++index) {
    keys[index] = found[index]->number;
  }
  for (const std::size_t index : argsort(keys)) {
    numbers_.push_back(keys[index]);
    nodes_.push_back(std::move(found[index]));
  }
}

LOCKSTEP_INLINE void BackwardPass::run_node(Node& node) {
  const Override limit(Version::limit(), node.version);
  if (!node.backward) {
    node.recompute();
    Version::limit() = node.version;
  }
  if (node.pending.defined()) {
    Gradients inputs(node);
    node.backward(std::exchange(node.pending, {}), inputs);
    inputs.require_all();
  }
  node.backward = nullptr;
  node.recompute = nullptr;
  node.inputs.clear();
}

LOCKSTEP_INLINE void BackwardPass::add_to_gradient(Node& node) {
  if (!node.pending.defined() || node.leaf->place) {
    return;
  }
  if (Tensor& sum = node.leaf->gradient; sum.defined()) {
    add_tensors(sum, node.pending, sum);
  } else {
    sum = node.pending;
  }
}

}  // namespace detail

LOCKSTEP_INLINE void Tensor::backward(double weight, detail::Where where) const {
  const detail::Caller caller(where);
  const detail::Timed timed(detail::Activity::compute, "backward");
  detail::BackwardPass pass(*this, weight);
  pass.require_history();
  detail::LightVector<std::weak_ptr<detail::Observer>>& observers = detail::graph().observers;
  observers.erase_if([](const auto& observer) { return observer.expired(); });
  detail::LightVector<std::shared_ptr<detail::Observer>> following;
  for (const std::weak_ptr<detail::Observer>& observer : observers) {
    if (auto alive = observer.lock(); alive && alive->begin_backward(pass.numbers())) {
      following.push_back(std::move(alive));
    }
  }
  pass.run(following);
}

}  // namespace lockstep
