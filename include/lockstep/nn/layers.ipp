#pragma once

#include <cmath>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Parameter scaled_by_fan_in(Shape shape, std::size_t fan_in) {
  const double bound = fan_in == 0 ? 0 : 1 / std::sqrt(static_cast<double>(fan_in));
  return {std::move(shape), Init::uniform(-bound, bound)};
}

}  // namespace detail

LOCKSTEP_INLINE Linear::Linear(std::size_t in, std::size_t out, bool with_bias)
    : weight(add_parameter("weight", detail::scaled_by_fan_in({out, in}, in))),
      bias(add_parameter("bias", with_bias ? detail::scaled_by_fan_in({out}, in) : Parameter())) {}

LOCKSTEP_INLINE detail::LinearOperands Linear::operands() const {
  if (!slices_.empty() && detail::context().slice) {
    return slices_.at(*detail::context().slice)->operands();
  }
  if (adapter_is_off_) {
    return {weight, bias, layout_, {}, matmul_};
  }
  const double dropout = training() ? adapter_dropout_ : 0;
  return {weight,
          bias,
          layout_,
          {adapter_a_, adapter_b_, adapter_scale_, dropout, adapter_ops_},
          matmul_};
}

namespace detail {

namespace nn_only {

LOCKSTEP_INLINE Tensor Unflatten::forward(const Tensor& x) {
  Shape shape = shape_;
  shape.insert(shape.begin(), x.size(0));
  return reshape(x, std::move(shape));
}

}  // namespace nn_only

}  // namespace detail

}  // namespace lockstep
