#pragma once

#include <algorithm>
#include <string_view>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::optional<Shape> broadcast_shape(const Shape& left, const Shape& right) {
  const Shape& shorter = left.size() < right.size() ? left : right;
  Shape shape = left.size() < right.size() ? right : left;
  for (std::size_t dim = 0; dim < shorter.size(); ++dim) {
    std::size_t& size = shape[shape.size() - shorter.size() + dim];
    if (size == 1) {
      size = shorter[dim];
    } else if (shorter[dim] != size && shorter[dim] != 1) {
      return std::nullopt;
    }
  }
  return shape;
}

/// The result has no history.
inline Tensor combined(std::string_view op, const Tensor& left, const Tensor& right,
                       Arithmetic arithmetic) {
  require_alike(op, left, right);
  const std::optional<Shape> shape = broadcast_shape(left.shape(), right.shape());
  if (!shape) {
    fail(op, ": shapes ", describe(left.shape()), " and ", describe(right.shape()),
         " do not broadcast. From the last dimension on, sizes must be equal or 1");
  }
  Tensor out = Tensor::empty(*shape, left.dtype());
  dispatch(out.dtype(), [&]<class T>(T) {
    broadcast_binary(*shape, read<T>(left), left.shape(), read<T>(right), right.shape(),
                     write<T>(out), arithmetic);
  });
  return out;
}

LOCKSTEP_INLINE void add_unbroadcast(Gradients& inputs, std::size_t input, const Shape& shape,
                                     const Tensor& gradient) {
  if (gradient.numel() == element_count(shape)) {
    inputs.add(input, Access::view(gradient, 0, shape));
  } else if (inputs.wanted(input)) {
    const Tensor sum = accumulator(inputs, input);
    dispatch(sum.dtype(), [&]<class T>(T) {
      add_unbroadcast(gradient.shape(), read<T>(gradient), shape, write<T>(sum));
    });
  }
}

inline Tensor scalar_like(std::string_view op, const Tensor& x, double value) {
  require_float(op, x);
  return Tensor::full({}, value, x.dtype());
}

}  // namespace detail

LOCKSTEP_INLINE Tensor operator*(const Tensor& left, const Tensor& right) {
  return record(detail::combined("multiply", left, right, detail::Arithmetic::multiply),
                {left, right},
                [left_shape = left.shape(), right_shape = right.shape(),
                 by_right = detail::keep_for(left, right), by_left = detail::keep_for(right, left)](
                    const Tensor& gradient, Gradients& inputs) {
                  if (inputs.wanted(0)) {
                    detail::add_unbroadcast(inputs, 0, left_shape, gradient * by_right);
                  }
                  if (inputs.wanted(1)) {
                    detail::add_unbroadcast(inputs, 1, right_shape, gradient * by_left);
                  }
                });
}

LOCKSTEP_INLINE Tensor operator*(const Tensor& left, double right) {
  return left * detail::scalar_like("multiply", left, right);
}

LOCKSTEP_INLINE Tensor operator*(double left, const Tensor& right) {
  return right * left;
}

LOCKSTEP_INLINE Tensor operator-(const Tensor& x) {
  return x * detail::scalar_like("negate", x, -1);
}

LOCKSTEP_INLINE Tensor operator+(const Tensor& left, const Tensor& right) {
  return record(detail::combined("add", left, right, detail::Arithmetic::add), {left, right},
                [left_shape = left.shape(), right_shape = right.shape()](const Tensor& gradient,
                                                                         Gradients& inputs) {
                  detail::add_unbroadcast(inputs, 0, left_shape, gradient);
                  detail::add_unbroadcast(inputs, 1, right_shape, gradient);
                });
}

LOCKSTEP_INLINE Tensor operator+(const Tensor& left, double right) {
  return left + detail::scalar_like("add", left, right);
}

LOCKSTEP_INLINE Tensor operator+(double left, const Tensor& right) {
  return right + left;
}

LOCKSTEP_INLINE Tensor operator-(const Tensor& left, const Tensor& right) {
  return record(detail::combined("subtract", left, right, detail::Arithmetic::subtract),
                {left, right},
                [left_shape = left.shape(), right_shape = right.shape()](const Tensor& gradient,
                                                                         Gradients& inputs) {
                  detail::add_unbroadcast(inputs, 0, left_shape, gradient);
                  if (inputs.wanted(1)) {
                    detail::add_unbroadcast(inputs, 1, right_shape, -gradient);
                  }
                });
}

LOCKSTEP_INLINE Tensor operator-(const Tensor& left, double right) {
  return left - detail::scalar_like("subtract", left, right);
}

LOCKSTEP_INLINE Tensor operator-(double left, const Tensor& right) {
  return detail::scalar_like("subtract", right, left) - right;
}

LOCKSTEP_INLINE Tensor operator/(const Tensor& left, const Tensor& right) {
  const Tensor out = detail::combined("divide", left, right, detail::Arithmetic::divide);
  return record(
      out, {left, right},
      [left_shape = left.shape(), divisor = right.detach(),
       quotient = detail::keep_for(right, out)](const Tensor& gradient, Gradients& inputs) {
        const Tensor scaled = gradient / divisor;
        detail::add_unbroadcast(inputs, 0, left_shape, scaled);
        if (inputs.wanted(1)) {
          detail::add_unbroadcast(inputs, 1, divisor.shape(), -(scaled * quotient));
        }
      });
}

LOCKSTEP_INLINE Tensor operator/(const Tensor& left, double right) {
  return left / detail::scalar_like("divide", left, right);
}

LOCKSTEP_INLINE Tensor operator/(double left, const Tensor& right) {
  return detail::scalar_like("divide", right, left) / right;
}

}  // namespace lockstep
