#pragma once

// Where an optimizer finds weights and gradients. It asks each parameter's placement, so one
// optimizer serves a single thread, DDP and every stage of ZeRO.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/core/buffer.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/kernels/exact_sum.hpp"
#include "lockstep/nn/parameter.hpp"
#include "lockstep/optim/loss_scale.hpp"

namespace lockstep {
class Optimizer;
}

namespace lockstep::detail {

class ShardState;

/// This rank's part of one parameter. Each address is that of element `range.begin`.
struct Piece {
  Range range;              ///< Which of the parameter's elements.
  bool replicated = false;  ///< Whether every rank has all of them.
  Address weights;          ///< At full precision.
  Address model_copy;       ///< If set, the model's own copy, which follows `weights`.
  Address grads;            ///< Unset if the parameter has no gradient this step.
  double grad_factor = 1;   ///< What turns `grads` into the mean.
  double clip_factor = 1;   ///< Applied after that, with a rounding of its own.
  /// Whether this rank speaks for these elements. On a mesh, other groups may have them too.
  bool counted = true;
  bool absent = false;  ///< Another pipeline stage or tensor rank holds it, so `range` is empty.
  bool stepped_elsewhere = false;  ///< It is absent, and its holder has a gradient for it.
};

/// The multiple at which an optimizer lets a parameter of this shape be cut between ranks.
using Granule = LightFunction<std::size_t(const Shape&)>;

Address address_of(const Tensor& tensor);

/// Takes the place of an optimizer's own clipping and update, where each island has its own
/// weights.
class LocalSteps {
 public:
  virtual ~LocalSteps() = default;
  /// The one optimizer that may step the model.
  virtual const Optimizer& owner() const = 0;
  /// Whether the islands' weights have moved on from the model's.
  virtual bool between_outer_steps() = 0;
  virtual void zero_grad() = 0;
  virtual double clip(double limit) = 0;
  virtual void step() = 0;
  virtual void finish() = 0;
};

/// As it stands, this class finds everything whole, in the parameters themselves. A sharded model
/// overrides it. Each list of `parameters` is those that one optimizer has here.
class Placement : public Owner {
 public:
  using Parameters = std::vector<Parameter>;

  void zero_grad(const Parameter& /*parameter*/) override {}

  /// Prepares for an optimizer. Returns whether that is to keep this placement alive.
  virtual bool admit(const Parameters& /*parameters*/, const Granule& /*granule*/) { return false; }

  LOCKSTEP_INLINE virtual Piece piece(const Parameter& parameter);

  /// The sum of the squares of the gradients, over all ranks' pieces.
  LOCKSTEP_INLINE virtual ExactSum grad_squares(const Parameters& parameters);

  LOCKSTEP_INLINE virtual void clip(const Parameters& parameters, double factor);

  /// Makes the gradients final, and checks that all ranks have these `settings`. Returns false if
  /// the gradients overflowed, so that the update is to be skipped.
  LOCKSTEP_INLINE virtual bool begin_update(const Parameters& parameters,
                                            const std::string& settings);
  /// Gives every rank's model the weights that the update wrote to the pieces.
  virtual void end_update(const Parameters& /*parameters*/) {}
  /// Runs `write`, which changes any pieces' `weights`, and gives every rank's model the result.
  virtual void set_weights(const std::function<void()>& write) { write(); }

  /// Unshards, until the next update, the parameters that belong to no layer.
  virtual void gather() {}
  /// Gives every rank `range` of what a parameter stores: elements at full precision, or words.
  LOCKSTEP_INLINE virtual void assemble(const Parameter& parameter, Range range, void* out);

  /// Whether this rank is to add to the gradient of a parameter whose copy is in its loss.
  virtual bool forms_gradient(const Parameter& /*parameter*/) const { return true; }

  LOCKSTEP_INLINE virtual void count(const Parameters& parameters, MemoryBytes& total) const;

  virtual void sum_across(std::span<std::int64_t> /*values*/) {}
  virtual void max_across(std::span<std::int64_t> /*values*/) {}
  /// Where the optimizer's state is to be offloaded, or null.
  virtual std::shared_ptr<Disk> disk() const { return nullptr; }
  /// Null unless the parameters are sharded.
  virtual ShardState* shard_state() { return nullptr; }
  /// Null except under DiLoCo.
  virtual LocalSteps* local_steps() { return nullptr; }
  /// Null at full precision.
  virtual LossScale* loss_scale() { return nullptr; }

  /// Does nothing to an undefined tensor.
  static void scale_in_place(const Tensor& tensor, double factor);

 private:
  static Tensor gradient_of(const Parameter& parameter);
};

std::shared_ptr<Placement> placement_of(const Parameter& parameter);
Piece piece_of(const Parameter& parameter);

/// Gives every rank the elements `range` of a parameter, however it is held.
void assemble_elements(const Parameter& parameter, Range range, void* out);

/// A whole copy of a parameter at full precision, wherever it is held. Its gradient goes to the
/// parameter.
Tensor whole_copy(const Parameter& parameter);

/// Parameters that have one placement.
struct Placed {
  std::shared_ptr<Placement> placement;
  std::vector<Parameter> parameters;
};

/// In the order of each placement's first parameter, which is the same on every rank.
LightVector<Placed> group_by_placement(const std::vector<Parameter>& parameters);

/// Runs `write`, which changes the `weights` of these parameters' pieces, and gives every rank's
/// model the result. Every rank must call it.
void set_weights(const std::vector<Parameter>& parameters, std::function<void()> write);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/optim/placement.ipp"
#endif
