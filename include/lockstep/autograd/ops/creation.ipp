#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "lockstep/autograd/ops/creation.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/unfused.hpp"
#include "lockstep/kernels/noise.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Tensor evenly_spaced(double start, double end, double step, DType dtype) {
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

LOCKSTEP_INLINE Tensor ones(Shape shape, DType dtype) {
  return Tensor::full(std::move(shape), 1, dtype);
}

LOCKSTEP_INLINE Tensor zeros(Shape shape, DType dtype) {
  return Tensor::zeros(std::move(shape), dtype);
}

LOCKSTEP_INLINE Tensor ones_like(const Tensor& x) {
  return ones(x.shape(), x.dtype());
}

LOCKSTEP_INLINE Tensor zeros_like(const Tensor& x) {
  return zeros(x.shape(), x.dtype());
}

LOCKSTEP_INLINE Tensor one_hot(const Tensor& indices, std::size_t classes, DType dtype) {
  const Tensor checked = detail::checked_indices("one_hot", "class", indices, classes);
  return (unsqueeze(checked, -1) == arange(classes)).copy(dtype);
}

LOCKSTEP_INLINE Tensor randn_like(const Tensor& x) {
  return detail::noise_like(x, true);
}

LOCKSTEP_INLINE Tensor rand_like(const Tensor& x) {
  return detail::noise_like(x, false);
}

}  // namespace lockstep
