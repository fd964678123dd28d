#pragma once

// Reductions over several dimensions, as in `mean(x, {2, 3})`, and more kinds of them.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/autograd/ops/functions.hpp"
#include "lockstep/autograd/ops/map.hpp"
#include "lockstep/autograd/ops/masks.hpp"
#include "lockstep/autograd/ops/reduce.hpp"

namespace lockstep {
namespace detail {

/// One dimension, or a list of them.
struct Dimensions {
  std::vector<int> listed;

  Dimensions(int dim) : listed{dim} {}
  Dimensions(std::initializer_list<int> dims) : listed(dims) {}
  Dimensions(std::vector<int> dims) : listed(std::move(dims)) {}

  /// Their indices in `x`, the last first.
  std::vector<int> of(std::string_view op, const Tensor& x) const {
    require_float(op, x);
    std::vector<int> dims;
    dims.reserve(listed.size());
    for (const int dim : listed) {
      dims.push_back(static_cast<int>(dimension_of(op, x, dim)));
    }
    std::sort(dims.rbegin(), dims.rend());
    if (dims.empty() || std::adjacent_find(dims.begin(), dims.end()) != dims.end()) {
      fail(op, ": list at least one dimension, and none twice");
    }
    return dims;
  }

  /// How many elements of `x` each result comes from.
  double count(std::string_view op, const Tensor& x) const {
    std::size_t product = 1;
    for (const int dim : of(op, x)) {
      product *= x.size(dim);
    }
    return static_cast<double>(product);
  }

  Tensor reduce(std::string_view op, const Tensor& x, bool keep,
                Tensor (*along)(const Tensor&, int, bool)) const {
    Tensor result = x;
    for (const int dim : of(op, x)) {
      result = along(result, dim, keep);
    }
    return result;
  }
};

inline Tensor shared_max(std::string_view op, const Tensor& x, const Dimensions& dims, bool keep) {
  Shape small = x.shape();
  for (const int dim : dims.of(op, x)) {
    small[static_cast<std::size_t>(dim)] = 1;
  }
  return share_among_ties(dims.reduce(op, x.detach(), keep, max), x, small);
}

/// The square root, with a slope of 0 at 0 in place of an infinite one.
inline Tensor deviation_from(const Tensor& variance) {
  return mapped(
      "stddev", variance, [](double at) { return std::sqrt(at); },
      [](double at) { return at == 0 ? 0 : 0.5 / std::sqrt(at); });
}

}  // namespace detail

inline Tensor sum(const Tensor& x, const detail::Dimensions& dims, bool keep = false) {
  return dims.reduce("sum", x, keep, sum);
}

inline Tensor mean(const Tensor& x, const detail::Dimensions& dims, bool keep = false) {
  const double count = dims.count("mean", x);
  return sum(x, dims, keep) / count;
}

/// Equal elements share the gradient evenly, here and in `amin`.
inline Tensor amax(const Tensor& x, const detail::Dimensions& dims, bool keep = false) {
  return detail::shared_max("amax", x, dims, keep);
}

inline Tensor amin(const Tensor& x, const detail::Dimensions& dims, bool keep = false) {
  detail::require_float("amin", x);
  return -detail::shared_max("amin", -x, dims, keep);
}

/// Over several dimensions this is `amax`. Along one, the first of equal elements gets the
/// gradient.
inline Tensor max(const Tensor& x, const detail::Dimensions& dims, bool keep = false) {
  return dims.listed.size() == 1 ? dims.reduce("max", x, keep, max)
                                 : detail::shared_max("max", x, dims, keep);
}

inline Tensor min(const Tensor& x, const detail::Dimensions& dims, bool keep = false) {
  detail::require_float("min", x);
  return dims.listed.size() == 1 ? -dims.reduce("min", -x, keep, max)
                                 : -detail::shared_max("min", -x, dims, keep);
}

inline Tensor min(const Tensor& x) {
  detail::require_float("min", x);
  return -max(-x);
}

inline Tensor argmin(const Tensor& x, int dim = -1, bool keep = false) {
  detail::require_float("argmin", x);
  return argmax(-x.detach(), dim, keep);
}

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
