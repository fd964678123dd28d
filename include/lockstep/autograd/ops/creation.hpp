#pragma once

// More ways to make a tensor.

#include <cstddef>
#include <optional>
#include <type_traits>

#include "lockstep/autograd/ops/masks.hpp"
#include "lockstep/autograd/ops/random.hpp"

namespace lockstep {
namespace detail {

Tensor evenly_spaced(double start, double end, double step, DType dtype);

}  // namespace detail

Tensor ones(Shape shape, DType dtype = DType::float32);
Tensor zeros(Shape shape, DType dtype = DType::float32);
Tensor ones_like(const Tensor& x);
Tensor zeros_like(const Tensor& x);

/// `start`, `start + step` and so on, up to but without `end`. Unless `dtype` is given, it is int64
/// if all three are integers, and otherwise float32.
template <class Start, class End, class Step = int>
requires std::is_arithmetic_v<End> Tensor arange(Start start, End end, Step step = 1,
                                                 std::optional<DType> dtype = {}) {
  constexpr bool whole = std::is_integral_v<std::common_type_t<Start, End, Step>>;
  return detail::evenly_spaced(static_cast<double>(start), static_cast<double>(end),
                               static_cast<double>(step),
                               dtype.value_or(whole ? DType::int64 : DType::float32));
}

template <class End>
Tensor arange(End end, std::optional<DType> dtype = {}) {
  return arange(0, end, 1, dtype);
}

/// [...] to [..., classes], with a 1 at each index and 0 elsewhere.
Tensor one_hot(const Tensor& indices, std::size_t classes, DType dtype = DType::int64);

/// Standard normal values, new at each call. Like dropout, they depend on the seed, the step and
/// the sample, and never on the rank. Put the samples in the first dimension.
Tensor randn_like(const Tensor& x);

/// The same, uniform in [0, 1).
Tensor rand_like(const Tensor& x);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/creation.ipp"
#endif
