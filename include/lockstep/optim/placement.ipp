#pragma once

#include <optional>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/nn/packed_words.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Address address_of(const Tensor& tensor) {
  return tensor.defined() ? Address{tensor.dtype(), Access::stored_bytes(tensor)} : Address{};
}

LOCKSTEP_INLINE Piece Placement::piece(const Parameter& parameter) {
  return {.range = {0, stored_size(parameter)},
          .replicated = true,
          .weights = address_of(parameter),
          .model_copy = {},
          .grads = address_of(gradient_of(parameter))};
}

LOCKSTEP_INLINE ExactSum Placement::grad_squares(const Parameters& parameters) {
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

LOCKSTEP_INLINE void Placement::clip(const Parameters& parameters, double factor) {
  for (const Parameter& parameter : parameters) {
    scale_in_place(gradient_of(parameter), factor);
  }
}

LOCKSTEP_INLINE bool Placement::begin_update(const Parameters& parameters,
                                             const std::string& /*settings*/) {
  for (const Parameter& parameter : parameters) {
    if (const std::optional<SliceOf>& slice = state_of(parameter).slice;
        slice && slice->ranks > 1) {
      fail("parameter ", parameter.name(), " is split over ", slice->ranks, " ranks, but not ",
           "sharded, so each would update only its own slices. Shard the model on its Mesh");
    }
  }
  return true;
}

LOCKSTEP_INLINE void Placement::assemble(const Parameter& parameter, Range range, void* out) {
  if (Access::values(parameter).storage) {
    (address_of(parameter) + range.begin).read(out, range.size());
  } else {  // It has not been used yet, and a copy is no reason to allocate it.
    state_of(parameter).source.fill_stored(packing_of(parameter), range, parameter.dtype(), out);
  }
}

LOCKSTEP_INLINE void Placement::count(const Parameters& parameters, MemoryBytes& total) const {
  for (const Parameter& parameter : parameters) {
    const std::size_t bytes = stored_size(parameter) * size_of(parameter.dtype());
    total.params += Access::values(parameter).storage ? bytes : 0;
    total.grads += parameter.grad().defined() ? bytes : 0;
  }
}

LOCKSTEP_INLINE void Placement::scale_in_place(const Tensor& tensor, double factor) {
  if (tensor.defined()) {
    std::byte* values = Access::bytes(tensor);
    scale_values(values, tensor.dtype(), factor, values, tensor.dtype(), tensor.numel());
  }
}

LOCKSTEP_INLINE Tensor Placement::gradient_of(const Parameter& parameter) {
  return parameter.frozen() ? Tensor() : parameter.grad();
}

LOCKSTEP_INLINE std::shared_ptr<Placement> placement_of(const Parameter& parameter) {
  if (const std::shared_ptr<Owner> owner = state_of(parameter).owner.lock()) {
    return std::static_pointer_cast<Placement>(owner);
  }
  static Placement in_parameters;  // It has no state.
  return {std::shared_ptr<Placement>(), &in_parameters};
}

LOCKSTEP_INLINE Piece piece_of(const Parameter& parameter) {
  return placement_of(parameter)->piece(parameter);
}

LOCKSTEP_INLINE void assemble_elements(const Parameter& parameter, Range range, void* out) {
  const auto assemble = [&](Range part, void* to) {
    placement_of(parameter)->assemble(parameter, part, to);
  };
  if (packing_of(parameter).packed()) {
    unpack_words(packing_of(parameter), range, assemble, parameter.dtype(), out);
  } else {
    assemble(range, out);
  }
}

LOCKSTEP_INLINE Tensor whole_copy(const Parameter& parameter) {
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

LOCKSTEP_INLINE LightVector<Placed> group_by_placement(const std::vector<Parameter>& parameters) {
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

LOCKSTEP_INLINE void set_weights(const std::vector<Parameter>& parameters,
                                 std::function<void()> write) {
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
