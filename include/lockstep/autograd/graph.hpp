#pragma once

// The history that ops leave behind. Nodes are numbered as they are made, and backward runs them
// in exactly the opposite order. So gradients always add up in the same order, and the backward
// pass of a layer is the mirror of its forward pass, which is all that stage 3 needs to know.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/autograd/tensor.hpp"
#include "lockstep/core/entry_point.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/where.hpp"
#include "lockstep/kernels/fold.hpp"

namespace lockstep {

class Gradients;

namespace detail {

using Backward = LightFunction<void(const Tensor& gradient, Gradients& inputs)>;

inline constexpr std::size_t never = std::numeric_limits<std::size_t>::max();

/// What a parameter has in place of a history.
struct Leaf {
  bool frozen = false;
  Tensor gradient;  ///< The sum over finished backward passes.
  /// Set by a sharded model: returns the memory in which backward is to form this pass's gradient.
  /// The model then takes it from `Node::pending` itself, and backward leaves `gradient` alone.
  LightFunction<Tensor()> place;
  std::size_t first_use = never;  ///< During backward, the lowest-numbered node that uses it.
  /// Nonzero if `accumulate` added to the gradient but could not make it the step's mean: the least
  /// version that a later write to the gradient would have.
  std::uint64_t unaveraged = 0;
  std::size_t slice = never;  ///< Under tensor parallelism, the one slice that may use it.
};

class BackwardPass;
struct Graph;

/// One recorded op, or a parameter.
struct Node {
  std::size_t number = 0;        ///< Above those of its inputs.
  std::uint64_t version = 0;     ///< A tensor with a newer one has changed since the op ran.
  const Graph* graph = nullptr;  ///< That of the thread whose forward pass it belongs to.
  Shape shape;
  DType dtype = DType::float32;
  LightVector<std::shared_ptr<Node>> inputs;  ///< Null for those that need no gradient.
  Backward backward;
  Where where;                      ///< That of the call of `record`.
  LightFunction<void()> recompute;  ///< Brings back a `backward` that was dropped.
  Tensor pending;                   ///< The gradient so far, during backward.
  std::unique_ptr<Leaf> leaf;

  /// Frees a long history without recursing once per node.
  ~Node() {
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
};

/// Follows the backward passes of its thread.
class Observer {
 public:
  virtual ~Observer() = default;
  /// `Tensor::backward` is about to run the nodes with these `numbers`, which are sorted. Returns
  /// whether to follow it.
  virtual bool begin_backward(std::span<const std::size_t> numbers) = 0;
  /// Every node above `number` has run, and that one is next.
  virtual void reach(std::size_t number) = 0;
  virtual void end_backward() = 0;
};

/// One thread's recording state.
struct Graph {
  bool recording = true;
  bool replaying = false;  ///< Whether this forward pass repeats an earlier one.
  std::size_t next_number = 0;
  /// Recomputation sets this to take each new node, and say which one stands for it.
  LightFunction<std::shared_ptr<Node>(std::shared_ptr<Node>)> intercept;
  LightVector<std::weak_ptr<Observer>> observers;
  std::vector<std::weak_ptr<Node>>* recorded = nullptr;  ///< If set, each new op's node is added.
};

inline Graph& graph() {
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

/// Makes a new op's node a part of its thread's forward pass.
inline void enlist(const std::shared_ptr<Node>& node) {
  number_node(*node);
  if (graph().recorded != nullptr) {
    graph().recorded->push_back(node);
  }
}

/// `sum = left + right`
inline void add_tensors(const Tensor& left, const Tensor& right, const Tensor& sum) {
  add_values(Access::bytes(left), Access::bytes(right), Access::bytes(sum), sum.dtype(),
             sum.numel());
}

}  // namespace detail

inline bool Tensor::requires_grad() const {
  return node_ && !(node_->leaf && node_->leaf->frozen);
}

inline Tensor Tensor::grad() const {
  return node_ && node_->leaf ? node_->leaf->gradient : Tensor();
}

/// Ops record no history while this exists.
class NoGrad {
  detail::Override<bool> recording_{detail::graph().recording, false};
};

/// How an op's backward function hands over the gradients of its inputs, by position.
class Gradients {
 public:
  /// Memory for a kernel to put a gradient in.
  struct Sink {
    Tensor tensor;
    bool accumulate = false;  ///< Add to what is there; otherwise overwrite all of it.
  };

  explicit Gradients(detail::Node& node) : node_(node), answered_(node.inputs.size()) {}

  bool wanted(std::size_t input) const { return node_.inputs.at(input) != nullptr; }

  /// Says that the op gives this input no gradient, on purpose.
  void none(std::size_t input) { answered_.at(input) = true; }

  /// Adds `gradient`, which has the input's shape. It is ignored if not wanted.
  void add(std::size_t input, const Tensor& gradient) {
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

  /// The way to hand over a wanted gradient without a temporary. Fill one sink before asking for
  /// the next, since two inputs may be the same tensor.
  Sink sink(std::size_t input) {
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

 private:
  friend class detail::BackwardPass;

  /// A forgotten input would leave all that comes before it untrained, with no other sign.
  void require_all() const {
    for (std::size_t input = 0; input < answered_.size(); ++input) {
      if (wanted(input) && !answered_[input]) {
        detail::fail("the backward function of the op recorded at ", node_.where.text(),
                     " gave no gradient to input ", input, ", of shape ",
                     detail::describe(node_.inputs[input]->shape), ". Call add(", input,
                     ", gradient), or none(", input, ") if it is meant to have none");
      }
    }
  }

  /// A gradient that forward worked out is newer than the ops before it, which must yet read it.
  static Tensor readable_by(const detail::Node& node, const Tensor& gradient) {
    detail::Version& version = detail::Access::values(gradient).version;
    if (detail::Access::unshared(gradient) && version.value() <= detail::Version::limit()) {
      version.clear();
    }
    return version.value() > node.version ? gradient.copy() : gradient.detach();
  }

  static Tensor fresh(const detail::Node& node) {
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

  detail::Node& node_;
  detail::LightVector<bool> answered_;  // By input.
};

/// Makes an op: returns `output` with a history. `backward(gradient, inputs)` gets the gradient of
/// the output and adds those of `inputs`, some of which may be undefined. It must call `add`,
/// `sink` or `none` for each wanted input, and should capture, by value, the tensors that it reads.
LOCKSTEP_ENTRY_POINT Tensor record(const Tensor& output, const std::vector<Tensor>& inputs,
                                   detail::Backward backward, detail::Where where = {}) {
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
