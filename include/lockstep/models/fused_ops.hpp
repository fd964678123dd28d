#pragma once

// The ops that only the language models need. Most join two ordinary ops, to keep less.

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/kernels/rotary.hpp"

namespace lockstep::detail {

/// `layer(gelu(x))`. GELU's output is a quarter of a block's activations, and its slope needs the
/// same exponential, so backward makes it again.
inline Tensor gelu_linear(const Tensor& x, Gelu form, const LinearOperands& layer) {
  const Affine map("GPT2", x, layer);
  const auto backward = [map, form, input = x.detach()](const Tensor& of_output,
                                                        Gradients& inputs) {
    const Affine::OutputGradient gradient = map.begin_backward(of_output);
    const Tensor slopes = empty_like(input);
    map.input_gradient(gradient, {slopes});
    const Tensor hidden = reuse(input);
    dispatch(input.dtype(), [&]<class T>(T) {
      activation_backward<T>(
          input.numel(),
          {.activation = activation_of(form), .input = read<T>(input), .output = write<T>(hidden)},
          {.output = read<T>(slopes), .input = write<T>(slopes)});
    });
    map.parameter_gradients(gradient, hidden, inputs);
    inputs.add(Affine::first_input, slopes);
  };
  return record(map.forward(gelu(x.detach(), form)), layer.followed_by({x}), backward);
}

/// `layer(activation(gate) * up)`, which likewise keeps only its inputs.
inline Tensor gated_linear(const Tensor& gate, const Tensor& up, Activation activation,
                           const LinearOperands& layer) {
  const Affine map("Llama", gate, layer);
  const Tensor product = empty_like(gate);
  dispatch(gate.dtype(), [&]<class T>(T) {
    activation_forward<T>(gate.numel(),
                          {activation, read<T>(gate), read<T>(up), write<T>(product)});
  });
  const auto backward = [map, activation, gates = gate.detach(), ups = up.detach()](
                            const Tensor& of_output, Gradients& inputs) {
    const Affine::OutputGradient gradient = map.begin_backward(of_output);
    const Tensor hidden = empty_like(gates);  // First the product's gradient, then the product.
    map.input_gradient(gradient, {hidden});
    const Tensor gate_grad = reuse(gates);
    const Tensor up_grad = reuse(ups);
    dispatch(hidden.dtype(), [&]<class T>(T) {
      activation_backward<T>(hidden.numel(),
                             {activation, read<T>(gates), read<T>(ups), write<T>(hidden)},
                             {read<T>(hidden), write<T>(gate_grad), write<T>(up_grad)});
    });
    map.parameter_gradients(gradient, hidden, inputs);
    inputs.add(Affine::first_input, gate_grad);
    inputs.add(Affine::first_input + 1, up_grad);
  };
  return record(map.forward(product), layer.followed_by({gate, up}), backward);
}

struct RotaryOptions {
  std::vector<double> frequencies{};  ///< Radians per position, for each of a head's pairs.
  std::size_t first = 0;              ///< The first row's position, from which they count up.
  Tensor positions{};  ///< Or, if defined, each row's: integers of shape [batch, time].
  double factor = 1;   ///< Multiplies the result.
};

/// Rotary positions for `x`, [batch, time, heads * head_width].
inline Tensor rotary(const Tensor& x, RotaryOptions options) {
  if (options.positions.defined()) {
    if (options.positions.shape() != Shape{x.size(0), x.size(1)}) {
      fail("rotary: positions of shape ", describe(options.positions.shape()),
           " do not fit an input of shape ", describe(x.shape()));
    }
    options.positions = checked_indices("rotary", "position", options.positions, never);
  }
  const auto turn = [how = std::move(options)](const Tensor& from, const Tensor& to,
                                               bool backward) {
    const std::size_t width = from.size(2);
    dispatch(from.dtype(), [&]<class T>(T) {
      rotate_pairs<T>(
          {from.size(0), from.size(1), width / (2 * how.frequencies.size()), how.frequencies,
           how.first, backward, read<std::int32_t>(how.positions), how.factor},
          {read<T>(from), width}, {write<T>(to), width});
    });
  };
  const Tensor out = empty_like(x);
  turn(x, out, false);
  return record(out, {x}, [turn](const Tensor& gradient, Gradients& inputs) {
    const Tensor result = reuse(gradient);
    turn(gradient, result, true);
    inputs.add(0, result);
  });
}

}  // namespace lockstep::detail
