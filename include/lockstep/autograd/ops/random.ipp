#pragma once

#include <utility>

#include "lockstep/autograd/ops/random.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/noise.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE double checked_probability(std::string_view what, double probability) {
  if (!(probability >= 0 && probability <= 1)) {
    fail(what, " must be a probability from 0 to 1, but it is ", probability);
  }
  return probability;
}

LOCKSTEP_INLINE DropoutMask next_dropout_mask(double probability, std::size_t count) {
  if (checked_probability("dropout", probability) == 0) {
    return {};
  }
  Context& now = context();
  const std::uint64_t site = now.random.current_site()++;
  const Random key =
      Random(now.random.seed).fork(Purpose::dropout).fork(now.random.step).fork(site);
  if (now.samples.empty()) {
    return {probability, key, now.micro_batch * count};
  }
  if (count % now.samples.size() != 0) {
    return {probability, key.fork(now.samples.begin), 0};
  }
  return {probability, key, now.samples.begin * (count / now.samples.size())};
}

LOCKSTEP_INLINE void drop(const DropoutMask& mask, const Tensor& from, const Tensor& to) {
  dispatch(from.dtype(),
           [&]<class T>(T) { apply_dropout(mask, from.numel(), read<T>(from), write<T>(to)); });
}

}  // namespace detail

LOCKSTEP_INLINE Tensor randn(Shape shape, Random random, DType dtype) {
  Tensor out = Tensor::empty(std::move(shape), dtype);
  dispatch(dtype, [&]<class T>(T) {
    detail::fill_normal<T>(random, {0, out.numel()}, 0, 1, detail::write<T>(out));
  });
  return out;
}

LOCKSTEP_INLINE Tensor rand(Shape shape, Random random, DType dtype) {
  Tensor out = Tensor::empty(std::move(shape), dtype);
  dispatch(dtype, [&]<class T>(T) {
    detail::fill_uniform<T>(random, {0, out.numel()}, 0, 1, detail::write<T>(out));
  });
  return out;
}

LOCKSTEP_INLINE Tensor dropout(const Tensor& x, double probability, bool training) {
  detail::require_float("dropout", x);
  if (detail::checked_probability("dropout", probability) == 0 || !training) {
    return x;
  }
  const detail::DropoutMask mask = detail::next_dropout_mask(probability, x.numel());
  const Tensor out = detail::empty_like(x);
  detail::drop(mask, x, out);
  return record(out, {x}, [mask](const Tensor& gradient, Gradients& inputs) {
    const Tensor result = detail::reuse(gradient);
    detail::drop(mask, gradient, result);
    inputs.add(0, result);
  });
}

}  // namespace lockstep
