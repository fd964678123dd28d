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

Activation activation_of(Gelu form);

}  // namespace detail

Tensor relu(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor gelu(const Tensor& x, Gelu form = Gelu::erf);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor pow(const Tensor& x, double exponent);

/// Its slope at 0 is taken to be 0.
Tensor abs(const Tensor& x);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/functions.ipp"
#endif
