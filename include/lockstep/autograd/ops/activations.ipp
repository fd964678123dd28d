#pragma once

#include <algorithm>
#include <cmath>

#include "lockstep/autograd/ops/activations.hpp"
#include "lockstep/autograd/ops/map.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

LOCKSTEP_INLINE Tensor log1p(const Tensor& x) {
  detail::require_float("log1p", x);
  // `whole - 1` is exactly the part of x that survived the addition, so the ratio restores the
  // rest.
  const Tensor whole = x.detach() + 1;
  const auto restore = [](double at, double rounded, double logarithm) {
    if (rounded == 1) {
      return at;
    }
    return std::isinf(rounded) ? logarithm : logarithm * (at / (rounded - 1));
  };
  return detail::with_slope(detail::map_elements(restore, x, whole, log(whole)), x,
                            [](double at) { return 1 / (1 + at); });
}

LOCKSTEP_INLINE Tensor softplus(const Tensor& x, double beta) {
  detail::require_float("softplus", x);
  if (beta == 0 || !std::isfinite(beta)) {
    detail::fail("softplus: beta must be finite and not 0, but it is ", beta);
  }
  if (beta != 1) {
    return softplus(x * beta) / beta;
  }
  const Tensor at = x.detach();
  return record(
      relu(at) + log1p(exp(-abs(at))), {x},
      [at](const Tensor& gradient, Gradients& inputs) { inputs.add(0, gradient * sigmoid(at)); });
}

LOCKSTEP_INLINE Tensor logsigmoid(const Tensor& x) {
  detail::require_float("logsigmoid", x);
  return -softplus(-x);
}

LOCKSTEP_INLINE Tensor mish(const Tensor& x) {
  detail::require_float("mish", x);
  return x * tanh(softplus(x));
}

LOCKSTEP_INLINE Tensor leaky_relu(const Tensor& x, double negative_slope) {
  const auto slope = [negative_slope](double at) { return at > 0 ? 1 : negative_slope; };
  return detail::mapped(
      "leaky_relu", x, [slope](double at) { return at * slope(at); }, slope);
}

LOCKSTEP_INLINE Tensor elu(const Tensor& x, double alpha) {
  detail::require_float("elu", x);
  const Tensor at = x.detach();
  // With t = tanh(x / 2), e^x - 1 = 2t / (1 - t), which keeps its digits near 0.
  const auto value = [alpha](double input, double t) {
    return input > 0 ? input : alpha * ((t + t) / (1 - t));
  };
  return record(detail::map_elements(value, at, tanh(at * 0.5)), {x},
                [at, alpha](const Tensor& gradient, Gradients& inputs) {
                  const auto chain = [alpha](double input, double power, double upstream) {
                    return input > 0 ? upstream : upstream * alpha * power;
                  };
                  inputs.add(0, detail::map_elements(chain, at, exp(at), gradient));
                });
}

LOCKSTEP_INLINE Tensor relu6(const Tensor& x) {
  return detail::mapped(
      "relu6", x, [](double at) { return std::clamp(at, 0.0, 6.0); },
      [](double at) { return at > 0 && at < 6 ? 1.0 : 0.0; });
}

LOCKSTEP_INLINE Tensor hardsigmoid(const Tensor& x) {
  detail::require_float("hardsigmoid", x);
  return relu6(x + 3) / 6;
}

LOCKSTEP_INLINE Tensor hardswish(const Tensor& x) {
  detail::require_float("hardswish", x);
  return x * hardsigmoid(x);
}

LOCKSTEP_INLINE Tensor sin(const Tensor& x) {
  return detail::elementwise<detail::Function::sin>("sin", x);
}

LOCKSTEP_INLINE Tensor cos(const Tensor& x) {
  return detail::elementwise<detail::Function::cos>("cos", x);
}

}  // namespace lockstep
