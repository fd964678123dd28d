#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "lockstep/autograd/ops/masks.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE bool is_integer(DType dtype) {
  return dtype == DType::int32 || dtype == DType::int64 || dtype == DType::uint8;
}

LOCKSTEP_INLINE bool TensorOrNumber::fits(DType dtype) const {
  if (!number || !is_integer(dtype)) {
    return true;
  }
  const double limit = dtype == DType::uint8 ? 256 : (dtype == DType::int32 ? 0x1p31 : 0x1p63);
  return *number == std::floor(*number) && *number < limit &&
         *number >= (dtype == DType::uint8 ? 0 : -limit);
}

inline Shape common_shape(std::string_view op, const Shape& left, const Shape& right) {
  std::optional<Shape> shape = broadcast_shape(left, right);
  if (!shape) {
    fail(op, ": shapes ", describe(left), " and ", describe(right),
         " do not broadcast. From the last dimension on, sizes must be equal or 1");
  }
  return *std::move(shape);
}

/// A tensor's elements in the order of a larger shape. A single one is not copied.
struct Repeated {
  Tensor tensor;
  std::size_t step;

  Repeated(const Tensor& x, const Shape& shape)
      : tensor(x.numel() == 1 ? x.detach() : expand(x.detach(), shape)),
        step(x.numel() == 1 ? 0 : 1) {}
};

/// The outcomes of comparing two numbers, as bits. They are unordered if one is NaN.
enum Outcomes : std::uint8_t { if_less = 1, if_equal = 2, if_greater = 4, if_unordered = 8 };

/// The type in which two operands are compared. A number is rounded to a tensor's float type.
inline DType comparison_type(const TensorOrNumber& left, const TensorOrNumber& right) {
  const auto has = [&](DType dtype) {
    return (!left.number && left.tensor.dtype() == dtype) ||
           (!right.number && right.tensor.dtype() == dtype);
  };
  if (has(DType::float64) ||
      !(has(DType::float32) || has(DType::bfloat16) || has(DType::float16))) {
    const bool whole = !has(DType::float64) && left.fits(DType::int64) && right.fits(DType::int64);
    return whole ? DType::int64 : DType::float64;
  }
  return DType::float32;
}

/// True where comparing has one of the `outcomes`.
inline Tensor compare(const TensorOrNumber& left, const TensorOrNumber& right, int outcomes) {
  const DType dtype = comparison_type(left, right);
  const Shape shape = common_shape("compare", left.tensor.shape(), right.tensor.shape());
  const auto prepared = [&](const TensorOrNumber& operand) {
    const Tensor x = operand.as(dtype);
    return Repeated(x.dtype() == dtype ? x : x.copy(dtype), shape);
  };
  const Repeated first = prepared(left);
  const Repeated second = prepared(right);
  Tensor mask = Tensor::empty(shape, DType::uint8);
  const auto run = [&]<class T>(T) {
    parallel_ranges(
        "compare", mask.numel(), 4,
        [outcomes, a = read<T>(first.tensor), a_step = first.step, b = read<T>(second.tensor),
         b_step = second.step, out = write<std::uint8_t>(mask)](Range range) {
          for (std::size_t at = range.begin; at < range.end; ++at) {
            const T x = a[at * a_step];
            const T y = b[at * b_step];
            const int order =
                (x < y ? if_less : 0) | (x == y ? if_equal : 0) | (x > y ? if_greater : 0);
            out[at] = ((order == 0 ? if_unordered : order) & outcomes) != 0 ? 1 : 0;
          }
        });
  };
  dtype == DType::int64 ? run(std::int64_t{}) : dispatch(dtype, run);
  return mask;
}

/// `mask` as uint8.
inline Tensor checked_mask(std::string_view op, const Tensor& mask) {
  if (!mask.defined() || !is_integer(mask.dtype())) {
    fail(op, ": a mask holds integers, as from a comparison such as x != 0, but this one is ",
         mask.defined() ? name_of(mask.dtype()) : "undefined");
  }
  return mask.dtype() == DType::uint8 ? mask : compare(mask, 0, if_less | if_greater);
}

LOCKSTEP_INLINE std::pair<Tensor, Tensor> alike(std::string_view op, const TensorOrNumber& left,
                                                const TensorOrNumber& right) {
  const Tensor& model = left.number ? right.tensor : left.tensor;
  const DType dtype = left.number && right.number ? DType::float32 : model.dtype();
  if (!left.fits(dtype) || !right.fits(dtype)) {
    fail(op, ": ", left.number.value_or(right.number.value_or(0)), " is not a value of type ",
         dtype, ". Convert the tensor with copy(dtype)");
  }
  if (!right.number && right.tensor.dtype() != dtype) {
    fail(op, " cannot mix ", dtype, " with ", right.tensor.dtype(), ". Convert with copy(dtype)");
  }
  return {left.as(dtype), right.as(dtype)};
}

LOCKSTEP_INLINE Tensor choose(std::string_view op, const Tensor& condition,
                              const TensorOrNumber& if_true, const TensorOrNumber& if_false) {
  const Tensor mask = checked_mask(op, condition);
  const std::pair<Tensor, Tensor> values = alike(op, if_true, if_false);
  const Shape shape =
      common_shape(op, mask.shape(), common_shape(op, values.first.shape(), values.second.shape()));
  const Repeated flags(mask, shape);
  const Repeated first(values.first, shape);
  const Repeated second(values.second, shape);
  const Tensor out = Tensor::empty(shape, values.first.dtype());
  dispatch_any(out.dtype(), [&]<class T>(T) {
    parallel_ranges("where", out.numel(), 4,
                    [flag = read<std::uint8_t>(flags.tensor), flag_step = flags.step,
                     a = read<T>(first.tensor), a_step = first.step, b = read<T>(second.tensor),
                     b_step = second.step, to = write<T>(out)](Range range) {
                      for (std::size_t at = range.begin; at < range.end; ++at) {
                        to[at] = *(flag[at * flag_step] != 0 ? a + at * a_step : b + at * b_step);
                      }
                    });
  });
  return record(out, {values.first, values.second},
                [mask, true_shape = values.first.shape(), false_shape = values.second.shape()](
                    const Tensor& gradient, Gradients& inputs) {
                  if (inputs.wanted(0)) {
                    add_unbroadcast(inputs, 0, true_shape, choose("where", mask, gradient, 0));
                  }
                  if (inputs.wanted(1)) {
                    add_unbroadcast(inputs, 1, false_shape, choose("where", mask, 0, gradient));
                  }
                });
}

/// Of each pair, the element that is `better` than the other, or a NaN. A tie shares the gradient.
inline Tensor extreme(std::string_view op, const TensorOrNumber& left, const TensorOrNumber& right,
                      int better) {
  const std::pair<Tensor, Tensor> values = alike(op, left, right);
  const Tensor a = values.first.detach();
  const Tensor b = values.second.detach();
  common_shape(op, a.shape(), b.shape());
  const Tensor out =
      choose(op, compare(a, a, if_unordered), a, choose(op, compare(a, b, better), a, b));
  return record(
      out, {values.first, values.second},
      [a, b, better](const Tensor& gradient, Gradients& inputs) {
        const Tensor share = choose("where", compare(a, b, if_equal), gradient * 0.5, gradient);
        if (inputs.wanted(0)) {
          add_unbroadcast(inputs, 0, a.shape(), choose("where", compare(b, a, better), 0, share));
        }
        if (inputs.wanted(1)) {
          add_unbroadcast(inputs, 1, b.shape(), choose("where", compare(a, b, better), 0, share));
        }
      });
}

}  // namespace detail

LOCKSTEP_INLINE Tensor operator<(const detail::TensorOrNumber& left,
                                 const detail::TensorOrNumber& right) {
  return detail::compare(left, right, detail::if_less);
}

LOCKSTEP_INLINE Tensor operator<=(const detail::TensorOrNumber& left,
                                  const detail::TensorOrNumber& right) {
  return detail::compare(left, right, detail::if_less | detail::if_equal);
}

LOCKSTEP_INLINE Tensor operator>(const detail::TensorOrNumber& left,
                                 const detail::TensorOrNumber& right) {
  return detail::compare(left, right, detail::if_greater);
}

LOCKSTEP_INLINE Tensor operator>=(const detail::TensorOrNumber& left,
                                  const detail::TensorOrNumber& right) {
  return detail::compare(left, right, detail::if_greater | detail::if_equal);
}

LOCKSTEP_INLINE Tensor operator==(const detail::TensorOrNumber& left,
                                  const detail::TensorOrNumber& right) {
  return detail::compare(left, right, detail::if_equal);
}

LOCKSTEP_INLINE Tensor operator!=(const detail::TensorOrNumber& left,
                                  const detail::TensorOrNumber& right) {
  return detail::compare(left, right, detail::if_less | detail::if_greater | detail::if_unordered);
}

LOCKSTEP_INLINE Tensor operator~(const Tensor& mask) {
  return detail::checked_mask("~", mask) == 0;
}

LOCKSTEP_INLINE Tensor operator&(const Tensor& left, const Tensor& right) {
  return detail::choose("&", left, detail::checked_mask("&", right) != 0, 0);
}

LOCKSTEP_INLINE Tensor operator|(const Tensor& left, const Tensor& right) {
  return detail::choose("|", left, 1, detail::checked_mask("|", right) != 0);
}

LOCKSTEP_INLINE Tensor where(const Tensor& condition, const detail::TensorOrNumber& if_true,
                             const detail::TensorOrNumber& if_false) {
  return detail::choose("where", condition, if_true, if_false);
}

LOCKSTEP_INLINE Tensor masked_fill(const Tensor& x, const Tensor& mask, double value) {
  if (detail::broadcast_shape(x.shape(), mask.shape()) != x.shape()) {
    detail::fail("masked_fill: a mask of shape ", detail::describe(mask.shape()),
                 " does not broadcast to shape ", detail::describe(x.shape()));
  }
  return detail::choose("masked_fill", mask, value, x);
}

LOCKSTEP_INLINE Tensor maximum(const detail::TensorOrNumber& left,
                               const detail::TensorOrNumber& right) {
  return detail::extreme("maximum", left, right, detail::if_greater);
}

LOCKSTEP_INLINE Tensor minimum(const detail::TensorOrNumber& left,
                               const detail::TensorOrNumber& right) {
  return detail::extreme("minimum", left, right, detail::if_less);
}

LOCKSTEP_INLINE Tensor clamp(const Tensor& x, std::optional<double> low,
                             std::optional<double> high) {
  if (std::isnan(low.value_or(0)) || std::isnan(high.value_or(0))) {
    detail::fail("clamp: a bound is NaN");
  }
  const Tensor raised = low ? detail::choose("clamp", x < *low, *low, x) : x;
  return high ? detail::choose("clamp", raised > *high, *high, raised) : raised;
}

}  // namespace lockstep
