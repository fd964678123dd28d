#pragma once

// Comparisons, and the ops that choose by them. A mask is a tensor of integers in which all but 0
// is true; those made here are uint8. Shapes broadcast, and an operand may be a number.

#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "lockstep/autograd/ops/dimensions.hpp"
#include "lockstep/core/pool.hpp"

namespace lockstep {
namespace detail {

bool is_integer(DType dtype);

struct TensorOrNumber {
  Tensor tensor;
  std::optional<double> number;

  TensorOrNumber(const Tensor& value) : tensor(value) {}
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  TensorOrNumber(Number value) : number(static_cast<double>(value)) {}

  /// Whether `dtype` holds the number, exactly if it is a type of integers.
  bool fits(DType dtype) const;

  /// The tensor as it is, or the number as `dtype`.
  Tensor as(DType dtype) const { return number ? Tensor::full({}, *number, dtype) : tensor; }
};

/// Both operands as tensors of one type, which is float32 for two numbers.
std::pair<Tensor, Tensor> alike(std::string_view op, const TensorOrNumber& left,
                                const TensorOrNumber& right);

Tensor choose(std::string_view op, const Tensor& condition, const TensorOrNumber& if_true,
              const TensorOrNumber& if_false);

}  // namespace detail

Tensor operator<(const detail::TensorOrNumber& left, const detail::TensorOrNumber& right);
Tensor operator<=(const detail::TensorOrNumber& left, const detail::TensorOrNumber& right);
Tensor operator>(const detail::TensorOrNumber& left, const detail::TensorOrNumber& right);
Tensor operator>=(const detail::TensorOrNumber& left, const detail::TensorOrNumber& right);
Tensor operator==(const detail::TensorOrNumber& left, const detail::TensorOrNumber& right);
Tensor operator!=(const detail::TensorOrNumber& left, const detail::TensorOrNumber& right);
Tensor operator~(const Tensor& mask);
Tensor operator&(const Tensor& left, const Tensor& right);
Tensor operator|(const Tensor& left, const Tensor& right);

/// An element that is not chosen gets a gradient of 0, and a NaN there does not reach the result.
Tensor where(const Tensor& condition, const detail::TensorOrNumber& if_true,
             const detail::TensorOrNumber& if_false);

/// `x`, with `value` wherever `mask` is true.
Tensor masked_fill(const Tensor& x, const Tensor& mask, double value);

Tensor maximum(const detail::TensorOrNumber& left, const detail::TensorOrNumber& right);
Tensor minimum(const detail::TensorOrNumber& left, const detail::TensorOrNumber& right);

/// Either bound may be `std::nullopt`. An element that equals a bound keeps its gradient.
Tensor clamp(const Tensor& x, std::optional<double> low, std::optional<double> high = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/masks.ipp"
#endif
