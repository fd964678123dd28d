#pragma once

// Sums and means. The order in which they add depends on the shape alone. Given dimensions, as in
// `mean(x, {2, 3})`, they drop those from the shape, or leave them with size 1 if `keep` is set.

#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/reshape.hpp"

namespace lockstep {
namespace detail {

Shape reduced_shape(Shape shape, std::size_t dim, bool keep);

/// The elements of `x`, taken to have the shape `small`, broadcast to `shape`. It has no history.
Tensor spread_to(const Tensor& x, const Shape& small, const Shape& shape);

/// Sums `x` to `small`, a shape that broadcasts to its own, and gives the result the shape `shown`.
Tensor sum_to(const Tensor& x, const Shape& small, const Shape& shown);

/// One dimension, or a list of them.
struct Dimensions {
  std::vector<int> listed;

  Dimensions(int dim) : listed{dim} {}
  Dimensions(std::initializer_list<int> dims) : listed(dims) {}
  Dimensions(std::vector<int> dims) : listed(std::move(dims)) {}

  /// Their indices in `x`, the last first.
  std::vector<int> of(std::string_view op, const Tensor& x) const;

  /// How many elements of `x` each result comes from.
  double count(std::string_view op, const Tensor& x) const;

  Tensor reduce(std::string_view op, const Tensor& x, bool keep,
                Tensor (*along)(const Tensor&, int, bool)) const;
};

}  // namespace detail

Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, int dim, bool keep = false);
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, int dim, bool keep = false);
Tensor sum(const Tensor& x, const detail::Dimensions& dims, bool keep = false);
Tensor mean(const Tensor& x, const detail::Dimensions& dims, bool keep = false);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/reduce.ipp"
#endif
