#pragma once

#include "lockstep/autograd/ops/channel_norm.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE ChannelNorm plan_channel_norm(std::string_view op, const Tensor& x,
                                              std::size_t groups, const Tensor& weight,
                                              const Tensor& bias, double epsilon) {
  require_float(op, x);
  if (x.shape().size() < 2) {
    fail(op, ": the input must be [batch, channels, ...], but its shape is ", describe(x.shape()));
  }
  if (weight.defined()) {
    require_features(op, "weight", weight, x.size(1), x);
  }
  if (bias.defined()) {
    require_features(op, "bias", bias, x.size(1), x);
  }
  if (!(epsilon >= 0)) {
    fail(op, ": eps must be at least 0, but it is ", epsilon);
  }
  return {x.size(0), x.size(1), DimSplit(x.shape(), 1).inner, groups, epsilon};
}

LOCKSTEP_INLINE Tensor channel_norm(const ChannelNorm& plan, const Tensor& x, const Tensor& weight,
                                    const Tensor& bias, const Tensor& means,
                                    const Tensor& variances) {
  const Tensor out = empty_like(x);
  dispatch(x.dtype(), [&]<class T>(T) {
    plan.forward(read<T>(x), read<T>(weight), read<T>(bias), write<T>(means), write<T>(variances),
                 write<T>(out));
  });
  const auto backward = [plan, input = x.detach(), gains = weight.detach(), means, variances](
                            const Tensor& gradient, Gradients& inputs) {
    const Tensor result = inputs.wanted(0) ? reuse(gradient) : Tensor();
    dispatch(gradient.dtype(), [&]<class T>(T) {
      const GradientOut<T> weight_grad = gradient_out<T>(inputs, 1);
      const GradientOut<T> bias_grad = gradient_out<T>(inputs, 2);
      plan.backward(read<T>(input), read<T>(gains), read<T>(means), read<T>(variances),
                    read<T>(gradient), write<T>(result), weight_grad, bias_grad);
    });
    inputs.add(0, result);
  };
  return record(out, {x, weight, bias}, backward);
}

}  // namespace detail

LOCKSTEP_INLINE Tensor group_norm(const Tensor& x, std::size_t groups, const Tensor& weight,
                                  const Tensor& bias, double eps) {
  const detail::ChannelNorm plan =
      detail::plan_channel_norm("group_norm", x, groups, weight, bias, eps);
  detail::group_size("group_norm", plan.channels, groups);
  return detail::channel_norm(plan, x, weight, bias, Tensor::empty({plan.sets()}, x.dtype()),
                              Tensor::empty({plan.sets()}, x.dtype()));
}

}  // namespace lockstep
