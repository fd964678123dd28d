#pragma once

// Where an optimizer finds weights and gradients. It asks each parameter's placement, so one
// optimizer serves a single thread, DDP and every stage of ZeRO.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/buffer.hpp"
#include "lockstep/core/entry_point.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/kernels/exact_sum.hpp"
#include "lockstep/nn/parameter.hpp"
#include "lockstep/optim/loss_scale.hpp"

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

inline Address address_of(const Tensor& tensor) {
  return tensor.defined() ? Address{tensor.dtype(), Access::stored_bytes(tensor)} : Address{};
}

/// As it stands, this class finds everything whole, in the parameters themselves. A sharded model
/// overrides it. Each list of `parameters` is those that one optimizer has here.
class Placement : public Owner {
 public:
  using Parameters = std::vector<Parameter>;

  void zero_grad(const Parameter& /*parameter*/) override {}

  /// Prepares for an optimizer. Returns whether that is to keep this placement alive.
  virtual bool admit(const Parameters& /*parameters*/, const Granule& /*granule*/) { return false; }

  virtual Piece piece(const Parameter& parameter) {
    return {.range = {0, stored_size(parameter)},
            .replicated = true,
            .weights = address_of(parameter),
            .model_copy = {},
            .grads = address_of(gradient_of(parameter))};
  }

  /// The sum of the squares of the gradients, over all ranks' pieces.
  virtual ExactSum grad_squares(const Parameters& parameters) {
    ExactSum squares;
    for (const Parameter& parameter : parameters) {
      if (const Tensor gradient = gradient_of(parameter); gradient.defined()) {
        dispatch(gradient.dtype(), [&]<class T>(T) {
          squares.add_squares(gradient.values<T>().data(), gradient.numel());
        });
      }
    }
    return squares;
  }

  virtual void clip(const Parameters& parameters, double factor) {
    for (const Parameter& parameter : parameters) {
      scale_in_place(gradient_of(parameter), factor);
    }
  }

  /// Makes the gradients final, and checks that all ranks have these `settings`. Returns false if
  /// the gradients overflowed, so that the update is to be skipped.
  virtual bool begin_update(const Parameters& parameters, const std::string& /*settings*/) {
    for (const Parameter& parameter : parameters) {
      if (const std::optional<SliceOf>& slice = state_of(parameter).slice;
          slice && slice->ranks > 1) {
        fail("parameter ", parameter.name(), " is split over ", slice->ranks, " ranks, but not ",
             "sharded, so each would update only its own slices. Shard the model on its Mesh");
      }
    }
    return true;
  }
  /// Gives every rank's model the weights that the update wrote to the pieces.
  virtual void end_update(const Parameters& /*parameters*/) {}
  /// Runs `write`, which changes any pieces' `weights`, and gives every rank's model the result.
  virtual void set_weights(const std::function<void()>& write) { write(); }

  /// Unshards, until the next update, the parameters that belong to no layer.
  virtual void gather() {}
  /// Gives every rank `range` of what a parameter stores: elements at full precision, or words.
  virtual void assemble(const Parameter& parameter, Range range, void* out) {
    if (Access::values(parameter).storage) {
      (address_of(parameter) + range.begin).read(out, range.size());
    } else {  // It has not been used yet, and a copy is no reason to allocate it.
      state_of(parameter).source.fill_stored(packing_of(parameter), range, parameter.dtype(), out);
    }
  }

  /// Whether this rank is to add to the gradient of a parameter whose copy is in its loss.
  virtual bool forms_gradient(const Parameter& /*parameter*/) const { return true; }

  virtual void count(const Parameters& parameters, MemoryBytes& total) const {
    for (const Parameter& parameter : parameters) {
      const std::size_t bytes = stored_size(parameter) * size_of(parameter.dtype());
      total.params += Access::values(parameter).storage ? bytes : 0;
      total.grads += parameter.grad().defined() ? bytes : 0;
    }
  }

  virtual void sum_across(std::span<std::int64_t> /*values*/) {}
  virtual void max_across(std::span<std::int64_t> /*values*/) {}
  /// Where the optimizer's state is to be offloaded, or null.
  virtual std::shared_ptr<Disk> disk() const { return nullptr; }
  /// Null unless the parameters are sharded.
  virtual ShardState* shard_state() { return nullptr; }
  /// Null at full precision.
  virtual LossScale* loss_scale() { return nullptr; }

  /// Does nothing to an undefined tensor.
  static void scale_in_place(const Tensor& tensor, double factor) {
    if (tensor.defined()) {
      std::byte* values = Access::bytes(tensor);
      scale_values(values, tensor.dtype(), factor, values, tensor.dtype(), tensor.numel());
    }
  }

 private:
  static Tensor gradient_of(const Parameter& parameter) {
    return parameter.frozen() ? Tensor() : parameter.grad();
  }
};

inline std::shared_ptr<Placement> placement_of(const Parameter& parameter) {
  if (const std::shared_ptr<Owner> owner = state_of(parameter).owner.lock()) {
    return std::static_pointer_cast<Placement>(owner);
  }
  static Placement in_parameters;  // It has no state.
  return {std::shared_ptr<Placement>(), &in_parameters};
}

inline Piece piece_of(const Parameter& parameter) {
  return placement_of(parameter)->piece(parameter);
}

/// Gives every rank the elements `range` of a parameter, however it is held.
inline void assemble_elements(const Parameter& parameter, Range range, void* out) {
  const auto assemble = [&](Range part, void* to) {
    placement_of(parameter)->assemble(parameter, part, to);
  };
  if (packing_of(parameter).packed()) {
    unpack_words(packing_of(parameter), range, assemble, parameter.dtype(), out);
  } else {
    assemble(range, out);
  }
}

/// A whole copy of a parameter at full precision, wherever it is held. Its gradient goes to the
/// parameter.
LOCKSTEP_ENTRY_POINT Tensor whole_copy(const Parameter& parameter) {
  const Tensor whole = Tensor::empty(parameter.shape(), parameter.dtype());
  assemble_elements(parameter, {0, whole.numel()}, Access::bytes(whole));
  return record(whole, {parameter}, [parameter](const Tensor& gradient, Gradients& inputs) {
    if (Access::values(parameter).version.value() > Version::limit()) {
      fail("the loss uses a copy of parameter ", parameter.name(), " from before its last update. ",
           "Call weights(parameter) for each loss, or detach() the copy if it is a constant");
    }
    if (placement_of(parameter)->forms_gradient(parameter)) {
      inputs.add(0, gradient);
    } else {
      inputs.none(0);
    }
  });
}

/// Parameters that have one placement.
struct Placed {
  std::shared_ptr<Placement> placement;
  std::vector<Parameter> parameters;
};

/// In the order of each placement's first parameter, which is the same on every rank.
inline LightVector<Placed> group_by_placement(const std::vector<Parameter>& parameters) {
  LightVector<Placed> groups;
  for (const Parameter& parameter : parameters) {
    const std::shared_ptr<Placement> placement = placement_of(parameter);
    Placed* const known =
        first_where(groups, [&](const Placed& group) { return group.placement == placement; });
    Placed& group = known != nullptr ? *known : groups.push_back({placement, {}});
    group.parameters.push_back(parameter);
  }
  return groups;
}

/// Runs `write`, which changes the `weights` of these parameters' pieces, and gives every rank's
/// model the result. Every rank must call it.
inline void set_weights(const std::vector<Parameter>& parameters, std::function<void()> write) {
  for (const Parameter& parameter : parameters) {
    Access::values(parameter).version.bump();
  }
  const LightVector<Placed> groups = group_by_placement(parameters);
  for (const Placed& group : groups) {
    write = [&group, inner = std::move(write)] { group.placement->set_weights(inner); };
  }
  write();
}

}  // namespace lockstep::detail
