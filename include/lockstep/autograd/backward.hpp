#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/autograd/graph.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep {
namespace detail {

/// One run through a history, from its last node to its first.
class BackwardPass {
 public:
  /// Prepares to add the gradient of `weight` times the scalar `loss` to its parameters.
  BackwardPass(const Tensor& loss, double weight);
  BackwardPass(const BackwardPass&) = delete;
  BackwardPass& operator=(const BackwardPass&) = delete;

  /// Leaves nothing half-formed behind, even after an exception.
  ~BackwardPass();

  /// Those of all its nodes, sorted.
  std::span<const std::size_t> numbers() const { return numbers_; }
  /// The nodes of the parameters that it reaches.
  const LightVector<std::shared_ptr<Node>>& leaves() const { return leaves_; }

  /// Throws if an earlier pass has freed part of the history.
  void require_history() const;

  /// Runs the nodes, and tells `observers` before each one and after the last.
  void run(const LightVector<std::shared_ptr<Observer>>& observers);

 private:
  static Tensor seed_of(const Tensor& loss, double weight);

  /// A loss that is itself a parameter gets a node that only hands its gradient on.
  static std::shared_ptr<Node> root_of(const Tensor& loss);

  /// Nodes that two threads made may have one number. They keep the order in which they were found.
  void sort_nodes();

  static void run_node(Node& node);

  /// A pass's gradient is formed whole before it joins those of earlier passes. A plain loop over
  /// micro-batches therefore adds in the same order as any number of ranks.
  static void add_to_gradient(Node& node);

  Tensor seed_;  // The gradient of the loss itself.
  std::vector<std::size_t> numbers_;
  LightVector<std::shared_ptr<Node>> nodes_;  // Those yet to run, in the order they were made.
  LightVector<std::shared_ptr<Node>> leaves_;
};

}  // namespace detail

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/backward.ipp"
#endif
