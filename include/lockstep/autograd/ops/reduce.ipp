#pragma once

#include <iterator>

#include "lockstep/autograd/ops/reduce.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Shape reduced_shape(Shape shape, std::size_t dim, bool keep) {
  shape[dim] = 1;
  if (!keep) {
    shape.erase(std::next(shape.begin(), static_cast<std::ptrdiff_t>(dim)));
  }
  return shape;
}

LOCKSTEP_INLINE Tensor spread_to(const Tensor& x, const Shape& small, const Shape& shape) {
  Tensor spread = Tensor::empty(shape, x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) {
    gather_strided(shape, read<T>(x), broadcast_strides(small, shape.size()), write<T>(spread));
  });
  return spread;
}

LOCKSTEP_INLINE Tensor sum_to(const Tensor& x, const Shape& small, const Shape& shown) {
  const Tensor out = Tensor::zeros(shown, x.dtype());
  dispatch(x.dtype(),
           [&]<class T>(T) { add_unbroadcast(x.shape(), read<T>(x), small, write<T>(out)); });
  return record(out, {x}, [small, shape = x.shape()](const Tensor& gradient, Gradients& inputs) {
    inputs.add(0, spread_to(gradient, small, shape));
  });
}

LOCKSTEP_INLINE std::vector<int> Dimensions::of(std::string_view op, const Tensor& x) const {
  require_float(op, x);
  std::vector<int> dims;
  for (std::size_t index = x.shape().size(); index > 0; --index) {
    if (any_where(listed, [&](int dim) { return dimension_of(op, x, dim) == index - 1; })) {
      dims.push_back(static_cast<int>(index - 1));
    }
  }
  for (const int dim : listed) {
    dimension_of(op, x, dim);  // Refuses one that `x` lacks.
  }
  if (dims.empty() || dims.size() != listed.size()) {
    fail(op, ": list at least one dimension, and none twice");
  }
  return dims;
}

LOCKSTEP_INLINE double Dimensions::count(std::string_view op, const Tensor& x) const {
  std::size_t product = 1;
  for (const int dim : of(op, x)) {
    product *= x.size(dim);
  }
  return static_cast<double>(product);
}

LOCKSTEP_INLINE Tensor Dimensions::reduce(std::string_view op, const Tensor& x, bool keep,
                                          Tensor (*along)(const Tensor&, int, bool)) const {
  Tensor result = x;
  for (const int dim : of(op, x)) {
    result = along(result, dim, keep);
  }
  return result;
}

}  // namespace detail

LOCKSTEP_INLINE Tensor sum(const Tensor& x) {
  detail::require_float("sum", x);
  return detail::sum_to(x, {}, {});
}

LOCKSTEP_INLINE Tensor sum(const Tensor& x, int dim, bool keep) {
  detail::require_float("sum", x);
  const std::size_t along = detail::dimension_of("sum", x, dim);
  return detail::sum_to(x, detail::reduced_shape(x.shape(), along, true),
                        detail::reduced_shape(x.shape(), along, keep));
}

LOCKSTEP_INLINE Tensor mean(const Tensor& x) {
  detail::require_float("mean", x);
  return sum(x) / static_cast<double>(x.numel());
}

LOCKSTEP_INLINE Tensor mean(const Tensor& x, int dim, bool keep) {
  detail::require_float("mean", x);
  const std::size_t length = x.shape()[detail::dimension_of("mean", x, dim)];
  return sum(x, dim, keep) / static_cast<double>(length);
}

LOCKSTEP_INLINE Tensor sum(const Tensor& x, const detail::Dimensions& dims, bool keep) {
  return dims.reduce("sum", x, keep, sum);
}

LOCKSTEP_INLINE Tensor mean(const Tensor& x, const detail::Dimensions& dims, bool keep) {
  const double count = dims.count("mean", x);
  return sum(x, dims, keep) / count;
}

}  // namespace lockstep
