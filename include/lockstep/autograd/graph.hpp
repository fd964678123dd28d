#pragma once

// The history that ops leave behind. Nodes are numbered as they are made, and backward runs them
// in exactly the opposite order. So gradients always add up in the same order, and the backward
// pass of a layer is the mirror of its forward pass, which is all that stage 3 needs to know.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/autograd/tensor.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/where.hpp"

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
  ~Node();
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

Graph& graph();

/// Makes a new op's node a part of its thread's forward pass.
void enlist(const std::shared_ptr<Node>& node);

/// `sum = left + right`
void add_tensors(const Tensor& left, const Tensor& right, const Tensor& sum);

}  // namespace detail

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
  void add(std::size_t input, const Tensor& gradient);

  /// The way to hand over a wanted gradient without a temporary. Fill one sink before asking for
  /// the next, since two inputs may be the same tensor.
  Sink sink(std::size_t input);

 private:
  friend class detail::BackwardPass;

  /// A forgotten input would leave all that comes before it untrained, with no other sign.
  void require_all() const;

  /// A gradient that forward worked out is newer than the ops before it, which must yet read it.
  static Tensor readable_by(const detail::Node& node, const Tensor& gradient);

  static Tensor fresh(const detail::Node& node);

  detail::Node& node_;
  detail::LightVector<bool> answered_;  // By input.
};

/// Makes an op: returns `output` with a history. `backward(gradient, inputs)` gets the gradient of
/// the output and adds those of `inputs`, some of which may be undefined. It must call `add`,
/// `sink` or `none` for each wanted input, and should capture, by value, the tensors that it reads.
///
/// Backward throws if one of those has been written to since `record`, but it cannot see a write
/// through a span that was kept from before. Stage 3 brings a parameter back at another address,
/// where an Eigen sum over a map of it may round differently, so sum over a `copy()`.
Tensor record(const Tensor& output, const std::vector<Tensor>& inputs, detail::Backward backward,
              detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/graph.ipp"
#endif
