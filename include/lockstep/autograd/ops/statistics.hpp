#pragma once

// Variance, standard deviation and logsumexp, over one dimension or several.

#include <algorithm>
#include <cmath>

#include "lockstep/autograd/ops/extremes.hpp"
#include "lockstep/autograd/ops/functions.hpp"
#include "lockstep/autograd/ops/map.hpp"
#include "lockstep/autograd/ops/reduce.hpp"

namespace lockstep {
namespace detail {

/// The square root, with a slope of 0 at 0 in place of an infinite one.
inline Tensor deviation_from(const Tensor& variance) {
  return mapped(
      "stddev", variance, [](double at) { return std::sqrt(at); },
      [](double at) { return at == 0 ? 0 : 0.5 / std::sqrt(at); });
}

}  // namespace detail

/// The squared deviations from the mean, summed and divided by their number less `correction`.
inline Tensor var(const Tensor& x, const detail::Dimensions& dims, bool keep = false,
                  double correction = 1) {
  const double freedom = std::max(dims.count("var", x) - correction, 0.0);
  const Tensor deviations = x - mean(x, dims, true);
  return sum(deviations * deviations, dims, keep) / freedom;
}

inline Tensor var(const Tensor& x) {
  detail::require_float("var", x);
  return var(reshape(x, {x.numel()}), 0);
}

/// PyTorch's `std`, the square root of `var`.
inline Tensor stddev(const Tensor& x, const detail::Dimensions& dims, bool keep = false,
                     double correction = 1) {
  return detail::deviation_from(var(x, dims, keep, correction));
}

inline Tensor stddev(const Tensor& x) {
  return detail::deviation_from(var(x));
}

/// log(sum(exp(x))), which does not overflow.
inline Tensor logsumexp(const Tensor& x, const detail::Dimensions& dims, bool keep = false) {
  const Tensor shift = detail::map_elements([](double top) { return std::isinf(top) ? 0 : top; },
                                            dims.reduce("logsumexp", x.detach(), true, max));
  const Tensor total = sum(exp(x - shift), dims, keep);
  return log(total) + reshape(shift, total.shape());
}

}  // namespace lockstep
