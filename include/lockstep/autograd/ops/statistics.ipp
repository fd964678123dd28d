#pragma once

#include <algorithm>
#include <cmath>

#include "lockstep/autograd/ops/map.hpp"
#include "lockstep/autograd/ops/statistics.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

/// The square root, with a slope of 0 at 0 in place of an infinite one.
inline Tensor deviation_from(const Tensor& variance) {
  return mapped(
      "stddev", variance, [](double at) { return std::sqrt(at); },
      [](double at) { return at == 0 ? 0 : 0.5 / std::sqrt(at); });
}

}  // namespace detail

LOCKSTEP_INLINE Tensor var(const Tensor& x, const detail::Dimensions& dims, bool keep,
                           double correction) {
  const double freedom = std::max(dims.count("var", x) - correction, 0.0);
  const Tensor deviations = x - mean(x, dims, true);
  return sum(deviations * deviations, dims, keep) / freedom;
}

LOCKSTEP_INLINE Tensor var(const Tensor& x) {
  detail::require_float("var", x);
  return var(reshape(x, {x.numel()}), 0);
}

LOCKSTEP_INLINE Tensor stddev(const Tensor& x, const detail::Dimensions& dims, bool keep,
                              double correction) {
  return detail::deviation_from(var(x, dims, keep, correction));
}

LOCKSTEP_INLINE Tensor stddev(const Tensor& x) {
  return detail::deviation_from(var(x));
}

LOCKSTEP_INLINE Tensor logsumexp(const Tensor& x, const detail::Dimensions& dims, bool keep) {
  const Tensor shift = detail::map_elements([](double top) { return std::isinf(top) ? 0 : top; },
                                            dims.reduce("logsumexp", x.detach(), true, max));
  const Tensor total = sum(exp(x - shift), dims, keep);
  return log(total) + reshape(shift, total.shape());
}

}  // namespace lockstep
