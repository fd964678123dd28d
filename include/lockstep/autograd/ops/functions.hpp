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

template <Function F>
Tensor elementwise(std::string_view op, const Tensor& x, double exponent = 0) {
  require_float(op, x);
  const Tensor out = empty_like(x);
  dispatch(x.dtype(), [&]<class T>(T) {
    function_forward<F>(exponent, x.numel(), read<T>(x), write<T>(out));
  });
  const Tensor kept = slope_uses_output(F) ? out : x.detach();
  return record(out, {x}, [kept, exponent](const Tensor& gradient, Gradients& inputs) {
    const Tensor result = reuse(gradient);
    dispatch(kept.dtype(), [&]<class T>(T) {
      function_backward<F>(exponent, kept.numel(), read<T>(kept), read<T>(gradient),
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
  return detail::elementwise<detail::Function::relu>("relu", x);
}

inline Tensor tanh(const Tensor& x) {
  return detail::elementwise<detail::Function::tanh>("tanh", x);
}

inline Tensor sigmoid(const Tensor& x) {
  return detail::elementwise<detail::Function::sigmoid>("sigmoid", x);
}

inline Tensor silu(const Tensor& x) {
  return detail::activated("silu", x, detail::Activation::silu);
}

inline Tensor gelu(const Tensor& x, Gelu form = Gelu::erf) {
  return detail::activated("gelu", x, detail::activation_of(form));
}

inline Tensor exp(const Tensor& x) {
  return detail::elementwise<detail::Function::exp>("exp", x);
}

inline Tensor log(const Tensor& x) {
  return detail::elementwise<detail::Function::log>("log", x);
}

inline Tensor sqrt(const Tensor& x) {
  return detail::elementwise<detail::Function::sqrt>("sqrt", x);
}

inline Tensor pow(const Tensor& x, double exponent) {
  return detail::elementwise<detail::Function::pow>("pow", x, exponent);
}

/// Its slope at 0 is taken to be 0.
inline Tensor abs(const Tensor& x) {
  return detail::elementwise<detail::Function::abs>("abs", x);
}

}  // namespace lockstep
