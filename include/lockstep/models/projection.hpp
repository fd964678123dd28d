#pragma once

// The linear layer of the built-in models, and its fusion with the activation before it.

#include <cstddef>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep::detail {

/// `activation(input) * factor`, not yet computed. Without a factor it is `activation(input)`.
struct Activated {
  Activation activation;
  Tensor input;
  Tensor factor{};

  Activated operator*(const Tensor& by) const { return {activation, input, by}; }
};

/// An activation function that leaves its work to the linear layer that reads the result.
struct FusedActivation {
  Activation activation;

  Activated operator()(const Tensor& x) const { return {activation, x}; }
};

/// `layer(x)`, without keeping `x`. That would be a quarter of a block's activations, and the
/// slope needs the same exponential, so backward computes it again.
inline Tensor activated_linear(const Activated& x, const LinearOperands& layer) {
  const Affine map("MLP", x.input, layer);
  const bool gated = x.factor.defined();
  const Tensor product = empty_like(x.input);
  dispatch(product.dtype(), [&]<class T>(T) {
    activation_forward<T>(product.numel(),
                          {x.activation, read<T>(x.input), read<T>(x.factor), write<T>(product)});
  });
  const auto backward = [map, activation = x.activation, gates = x.input.detach(),
                         ups = gated ? x.factor.detach() : Tensor()](const Tensor& of_output,
                                                                     Gradients& inputs) {
    const Affine::OutputGradient gradient = map.begin_backward(of_output);
    const Tensor hidden = empty_like(gates);  // First the product's gradient, then the product.
    map.input_gradient(gradient, {hidden});
    const Tensor gate_grad = reuse(gates);
    const Tensor up_grad = ups.defined() ? reuse(ups) : Tensor();
    dispatch(hidden.dtype(), [&]<class T>(T) {
      activation_backward<T>(hidden.numel(),
                             {activation, read<T>(gates), read<T>(ups), write<T>(hidden)},
                             {read<T>(hidden), write<T>(gate_grad), write<T>(up_grad)});
    });
    map.parameter_gradients(gradient, hidden, inputs);
    inputs.add(Affine::first_input, gate_grad);
    if (ups.defined()) {
      inputs.add(Affine::first_input + 1, up_grad);
    }
  };
  return record(map.forward(product), layer.followed_by({x.input, x.factor}), backward);
}

/// Makes a layer start as transformers' do: normal weights, and biases of 0.
template <class Layer>
void start_normal(Layer& layer, double deviation) {
  layer.weight = Parameter(layer.weight.shape(), Init::normal(0, deviation));
  if constexpr (requires { layer.bias; }) {
    if (layer.bias.defined()) {
      layer.bias = Parameter(layer.bias.shape(), Init::constant(0));
    }
  }
}

/// A linear layer that starts as transformers' do, and can be fused with an activation.
struct Projection : Linear {
  Projection(std::size_t in, std::size_t out, bool with_bias, double deviation)
      : Linear(in, out, with_bias) {
    start_normal(*this, deviation);
  }

  /// GPT-2's, whose weight is [in, out]. The braces make the weight before the bias, which decides
  /// the random numbers that it gets.
  Projection(std::size_t in, std::size_t out, double deviation)
      : Linear{Parameter({in, out}, Init::normal(0, deviation)),
               Parameter({out}, Init::constant(0)), WeightLayout::in_out} {}

  using Linear::operator();
  Tensor operator()(const Activated& x) {
    const auto fused = [this, activation = x.activation, factor = x.factor](const Tensor& input) {
      return activated_linear({activation, input, factor}, operands());
    };
    return ModuleAccess::call_on(*this, x.input, fused, {});
  }
};

}  // namespace lockstep::detail
