#pragma once

// Functions of each element on its own.

#include <cstdint>
#include <string_view>

#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/kernels/activations.hpp"

namespace lockstep {

/// The two forms of GELU: the exact one, and the approximation that GPT-2 uses.
enum class Gelu : std::uint8_t { erf, tanh };

namespace detail {

inline Tensor elementwise(std::string_view op, const Tensor& x, Function function,
                          double exponent = 0) {
  require_float(op, x);
  const Tensor out = empty_like(x);
  dispatch(x.dtype(), [&]<class T>(T) {
    function_forward(function, exponent, x.numel(), read<T>(x), write<T>(out));
  });
  const Tensor kept = slope_uses_output(function) ? out : x.detach();
  return record(out, {x}, [kept, function, exponent](const Tensor& gradient, Gradients& inputs) {
    const Tensor result = reuse(gradient);
    dispatch(kept.dtype(), [&]<class T>(T) {
      function_backward(function, exponent, kept.numel(), read<T>(kept), read<T>(gradient),
                        write<T>(result));
    });
    inputs.add(0, result);
  });
}

inline Activation activation_of(Gelu form) {
  return form == Gelu::erf ? Activation::gelu_erf : Activation::gelu_tanh;
}

inline Tensor activated(std::string_view op, const Tensor& x, Activation activation) {
  require_float(op, x);
  const Tensor out = empty_like(x);
  dispatch(x.dtype(), [&]<class T>(T) {
    activation_forward<T>(x.numel(),
                          {.activation = activation, .input = read<T>(x), .output = write<T>(out)});
  });
  return record(
      out, {x}, [input = x.detach(), activation](const Tensor& gradient, Gradients& inputs) {
        const Tensor result = reuse(gradient);
        dispatch(input.dtype(), [&]<class T>(T) {
          activation_backward<T>(input.numel(), {.activation = activation, .input = read<T>(input)},
                                 {.output = read<T>(gradient), .input = write<T>(result)});
        });
        inputs.add(0, result);
      });
}

}  // namespace detail

inline Tensor relu(const Tensor& x) {
  return detail::elementwise("relu", x, detail::Function::relu);
}

inline Tensor tanh(const Tensor& x) {
  return detail::elementwise("tanh", x, detail::Function::tanh);
}

inline Tensor sigmoid(const Tensor& x) {
  return detail::elementwise("sigmoid", x, detail::Function::sigmoid);
}

inline Tensor silu(const Tensor& x) {
  return detail::activated("silu", x, detail::Activation::silu);
}

inline Tensor gelu(const Tensor& x, Gelu form = Gelu::erf) {
  return detail::activated("gelu", x, detail::activation_of(form));
}

inline Tensor exp(const Tensor& x) {
  return detail::elementwise("exp", x, detail::Function::exp);
}

inline Tensor log(const Tensor& x) {
  return detail::elementwise("log", x, detail::Function::log);
}

inline Tensor sqrt(const Tensor& x) {
  return detail::elementwise("sqrt", x, detail::Function::sqrt);
}

inline Tensor pow(const Tensor& x, double exponent) {
  return detail::elementwise("pow", x, detail::Function::pow, exponent);
}

/// Its slope at 0 is taken to be 0.
inline Tensor abs(const Tensor& x) {
  return detail::elementwise("abs", x, detail::Function::abs);
}

}  // namespace lockstep
