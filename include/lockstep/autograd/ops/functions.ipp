#pragma once

#include "lockstep/autograd/ops/functions.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Activation activation_of(Gelu form) {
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

LOCKSTEP_INLINE Tensor relu(const Tensor& x) {
  return detail::elementwise<detail::Function::relu>("relu", x);
}

LOCKSTEP_INLINE Tensor tanh(const Tensor& x) {
  return detail::elementwise<detail::Function::tanh>("tanh", x);
}

LOCKSTEP_INLINE Tensor sigmoid(const Tensor& x) {
  return detail::elementwise<detail::Function::sigmoid>("sigmoid", x);
}

LOCKSTEP_INLINE Tensor silu(const Tensor& x) {
  return detail::activated("silu", x, detail::Activation::silu);
}

LOCKSTEP_INLINE Tensor gelu(const Tensor& x, Gelu form) {
  return detail::activated("gelu", x, detail::activation_of(form));
}

LOCKSTEP_INLINE Tensor exp(const Tensor& x) {
  return detail::elementwise<detail::Function::exp>("exp", x);
}

LOCKSTEP_INLINE Tensor log(const Tensor& x) {
  return detail::elementwise<detail::Function::log>("log", x);
}

LOCKSTEP_INLINE Tensor sqrt(const Tensor& x) {
  return detail::elementwise<detail::Function::sqrt>("sqrt", x);
}

LOCKSTEP_INLINE Tensor pow(const Tensor& x, double exponent) {
  return detail::elementwise<detail::Function::pow>("pow", x, exponent);
}

LOCKSTEP_INLINE Tensor abs(const Tensor& x) {
  return detail::elementwise<detail::Function::abs>("abs", x);
}

}  // namespace lockstep
