#pragma once

// More ways to make a tensor.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "lockstep/autograd/ops/masks.hpp"
#include "lockstep/autograd/ops/random.hpp"
#include "lockstep/core/unfused.hpp"

namespace lockstep {
namespace detail {

inline Tensor evenly_spaced(double start, double end, double step, DType dtype) {
  const double count = std::ceil((end - start) / step);
  if (step == 0 || !(count >= 0 && count <= 0x1p53)) {
    fail("arange: steps of ", step, " do not lead from ", start, " to ", end);
  }
  const Tensor values = Tensor::empty({static_cast<std::size_t>(count)}, DType::float64);
  parallel_ranges("arange", values.numel(), 4, [=, to = write<double>(values)](Range range) {
    for (std::size_t at = range.begin; at < range.end; ++at) {
      to[at] = start + unfused(static_cast<double>(at) * step);
    }
  });
  return values.copy(dtype);
}

/// Draws are keyed as dropout's masks are, by their place in the step's whole batch.
inline Tensor noise_like(const Tensor& x, bool normal) {
  require_float(normal ? "randn_like" : "rand_like", x);
  const DropoutMask draws = next_dropout_mask(1, x.numel());
  const Range elements{draws.first, draws.first + x.numel()};
  Tensor out = empty_like(x);
  dispatch(x.dtype(), [&]<class T>(T) {
    normal ? fill_normal<T>(draws.key, elements, 0, 1, write<T>(out))
           : fill_uniform<T>(draws.key, elements, 0, 1, write<T>(out));
  });
  return out;
}

}  // namespace detail

inline Tensor ones(Shape shape, DType dtype = DType::float32) {
  return Tensor::full(std::move(shape), 1, dtype);
}

inline Tensor zeros(Shape shape, DType dtype = DType::float32) {
  return Tensor::zeros(std::move(shape), dtype);
}

inline Tensor ones_like(const Tensor& x) {
  return ones(x.shape(), x.dtype());
}

inline Tensor zeros_like(const Tensor& x) {
  return zeros(x.shape(), x.dtype());
}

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
inline Tensor one_hot(const Tensor& indices, std::size_t classes, DType dtype = DType::int64) {
  const Tensor checked = detail::checked_indices("one_hot", "class", indices, classes);
  return (unsqueeze(checked, -1) == arange(classes)).copy(dtype);
}

/// Standard normal values, new at each call. Like dropout, they depend on the seed, the step and
/// the sample, and never on the rank. Put the samples in the first dimension.
inline Tensor randn_like(const Tensor& x) {
  return detail::noise_like(x, true);
}

/// The same, uniform in [0, 1).
inline Tensor rand_like(const Tensor& x) {
  return detail::noise_like(x, false);
}

}  // namespace lockstep
