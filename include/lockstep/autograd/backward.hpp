#pragma once

#include <algorithm>
#include <memory>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/autograd/graph.hpp"

namespace lockstep {
namespace detail {

/// One run through a history, from its last node to its first.
class BackwardPass {
 public:
  explicit BackwardPass(const std::shared_ptr<Node>& root) {
    std::unordered_set<const Node*> seen{root.get()};
    nodes_.push_back(root);
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      const Node& node = *nodes_[index];
      for (const std::shared_ptr<Node>& input : node.inputs) {
        if (input && seen.insert(input.get()).second) {
          (input->leaf ? leaves_ : nodes_).push_back(input);
        }
        if (input && input->leaf) {
          input->leaf->first_use = std::min(input->leaf->first_use, node.number);
        }
      }
    }
    std::sort(nodes_.begin(), nodes_.end(),
              [](const auto& left, const auto& right) { return left->number < right->number; });
  }
  BackwardPass(const BackwardPass&) = delete;
  BackwardPass& operator=(const BackwardPass&) = delete;

  /// Leaves nothing half-formed behind, even after an exception.
  ~BackwardPass() {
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

  void run(Tensor seed) {
    for (const std::shared_ptr<Node>& node : nodes_) {
      if (!node->backward && !node->recompute) {
        fail("backward has already run through this tensor and freed its history. Add the losses ",
             "and call backward once, or compute the tensor again");
      }
    }
    const NoGrad no_grad;
    nodes_.back()->pending = std::move(seed);
    const std::vector<std::shared_ptr<Observer>> observers = interested_observers();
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
      fold(*node);
    }
  }

 private:
  std::vector<std::shared_ptr<Observer>> interested_observers() const {
    const Range numbers{nodes_.front()->number, nodes_.back()->number + 1};
    std::erase_if(graph().observers, [](const auto& observer) { return observer.expired(); });
    std::vector<std::shared_ptr<Observer>> interested;
    for (const std::weak_ptr<Observer>& observer : graph().observers) {
      if (auto alive = observer.lock(); alive && alive->begin_backward(numbers)) {
        interested.push_back(std::move(alive));
      }
    }
    return interested;
  }

  static void run_node(Node& node) {
    if (!node.backward) {
      (*node.recompute)();
    }
    if (node.pending.defined()) {
      Gradients inputs(node);
      node.backward(std::exchange(node.pending, {}), inputs);
    }
    node.backward = nullptr;
    node.recompute = nullptr;
    node.inputs.clear();
  }

  /// A pass's gradient is formed whole before it joins those of earlier passes. A plain loop over
  /// micro-batches therefore adds in the same order as any number of ranks.
  static void fold(Node& node) {
    if (!node.pending.defined() || node.leaf->place) {
      return;
    }
    if (Tensor& sum = node.leaf->gradient; sum.defined()) {
      add_tensors(sum, node.pending, sum);
    } else {
      sum = node.pending;
    }
  }

  std::vector<std::shared_ptr<Node>> nodes_;  // Those yet to run, in the order they were made.
  std::vector<std::shared_ptr<Node>> leaves_;
};

}  // namespace detail

inline void Tensor::backward(double weight, detail::Where where) const {
  if (numel() != 1) {
    detail::fail("backward needs a scalar, but the shape is ", detail::describe(shape()));
  }
  if (!requires_grad()) {
    detail::fail("backward: this tensor depends on no trainable parameter, or was computed under ",
                 "NoGrad");
  }
  const detail::Caller caller(where);
  const detail::Timed timed(detail::Activity::compute, "backward");
  const detail::Override recording(detail::graph().recording, true);
  const auto pass_on = [](const Tensor& gradient, Gradients& inputs) { inputs.add(0, gradient); };
  const Tensor root = node_->leaf ? record(*this, {*this}, pass_on) : *this;
  detail::BackwardPass(root.node_).run(full(shape(), weight, dtype()));
}

}  // namespace lockstep
