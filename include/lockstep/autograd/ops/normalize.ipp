#pragma once

#include <cstddef>
#include <string_view>

#include "lockstep/autograd/ops/normalize.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/norm.hpp"
#include "lockstep/kernels/softmax.hpp"

namespace lockstep {

namespace detail {

inline Tensor normalized(std::string_view op, const Tensor& x, const Tensor& weight,
                         const Tensor& bias, double epsilon, bool centred) {
  const std::size_t rows = row_count(op, x);
  require_features(op, "weight", weight, x.size(-1), x);
  if (bias.defined()) {
    require_features(op, "bias", bias, x.size(-1), x);
  }
  if (!(epsilon >= 0)) {
    fail(op, ": epsilon must be at least 0, but it is ", epsilon);
  }
  const auto operands = [rows, epsilon, centred, input = x.detach(),
                         gain = weight.detach()]<class T>(const T* shift) {
    return Normalization<T>{rows,  gain.numel(), read<T>(input), read<T>(gain),
                            shift, epsilon,      centred};
  };
  const Tensor out = empty_like(x);
  dispatch(x.dtype(), [&]<class T>(T) { norm_forward(operands(read<T>(bias)), write<T>(out)); });
  return record(out, {x, weight, bias}, [operands](const Tensor& gradient, Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      // The input comes last: if it is also the weight, it must be the one that accumulates.
      const GradientOut<T> weight_grad = gradient_out<T>(inputs, 1);
      const GradientOut<T> bias_grad = gradient_out<T>(inputs, 2);
      norm_backward(operands(read<T>({})), read<T>(gradient), gradient_out<T>(inputs, 0),
                    weight_grad, bias_grad);
    });
  });
}

inline Tensor softmax_along(std::string_view op, const Tensor& x, int dim, bool logarithm) {
  require_float(op, x);
  if (dimension_of(op, x, dim) + 1 != x.shape().size()) {
    return transpose(softmax_along(op, transpose(x, dim, -1), -1, logarithm), dim, -1);
  }
  const std::size_t rows = row_count(op, x);
  const Tensor out = empty_like(x);
  dispatch(x.dtype(), [&]<class T>(T) {
    const auto kernel = logarithm ? log_softmax_forward<T> : softmax_forward<T>;
    kernel(rows, x.size(-1), read<T>(x), write<T>(out));
  });
  return record(out, {x}, [out, rows, logarithm](const Tensor& gradient, Gradients& inputs) {
    const Tensor result = reuse(gradient);
    dispatch(out.dtype(), [&]<class T>(T) {
      const auto kernel = logarithm ? log_softmax_backward<T> : softmax_backward<T>;
      kernel(rows, out.size(-1), read<T>(out), read<T>(gradient), write<T>(result));
    });
    inputs.add(0, result);
  });
}

}  // namespace detail

LOCKSTEP_INLINE Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                  double epsilon) {
  return detail::normalized("layer_norm", x, weight, bias, epsilon, true);
}

LOCKSTEP_INLINE Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  return detail::normalized("rms_norm", x, weight, {}, epsilon, false);
}

LOCKSTEP_INLINE Tensor softmax(const Tensor& x, int dim) {
  return detail::softmax_along("softmax", x, dim, false);
}

LOCKSTEP_INLINE Tensor log_softmax(const Tensor& x, int dim) {
  return detail::softmax_along("log_softmax", x, dim, true);
}

}  // namespace lockstep
