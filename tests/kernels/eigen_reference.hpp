#pragma once

// What the comparisons of kernels with Eigen share. References are computed in double, from inputs
// that float holds exactly. The products and conversions have theirs in gemm_test.cpp and
// autograd/convert_test.cpp.

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/nn/parameter.hpp"
#include "support/catch.hpp"

namespace lockstep::testing::eigen_kernels {

using Array = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Arrays = std::vector<Array>;
using Inputs = std::vector<Tensor>;
using Eigen::Index;

/// Uniform between -`reach` and `reach`.
inline Array drawn(Index rows, Index columns, std::uint64_t seed, double reach = 2) {
  const Random random(seed);
  Array values(rows, columns);
  for (Index at = 0; at < values.size(); ++at) {
    values(at) = static_cast<float>(reach * (2 * random.uniform(at) - 1));
  }
  return values;
}

inline Tensor tensor_of(const Array& values, DType dtype) {
  return Tensor(values).copy(dtype);
}

inline Array product(const Array& left, const Array& right) {
  return left.matrix() * right.matrix();
}

/// Each row's sum, in all of its columns.
inline Array row_sums(const Array& x) {
  return x.rowwise().sum().replicate(1, x.cols());
}

/// The largest difference, in roundings of `actual`'s type. It is relative where `expected` is
/// above 1, and infinite for a NaN or another shape.
inline double roundings(const Tensor& actual, const Array& expected) {
  const auto values = actual.to_eigen<Array>();
  if (values.rows() != expected.rows() || values.cols() != expected.cols() || values.hasNaN() ||
      !expected.allFinite()) {
    return std::numeric_limits<double>::infinity();
  }
  const double unit = actual.dtype() == DType::float32 ? 0x1p-23 : 0x1p-52;
  return ((values - expected).abs() / expected.abs().max(1)).maxCoeff() / unit;
}

inline constexpr double few_roundings = 64;

/// Checks that `op` gives `y`, and that backward from `dy` gives its inputs `gradients`.
inline void check_op(DType dtype, const std::function<Tensor(const Inputs&)>& op,
                     const Arrays& inputs, const Array& y, const Array& dy,
                     const Arrays& gradients) {
  Inputs leaves;
  for (const Array& input : inputs) {
    leaves.push_back(Parameter(tensor_of(input, dtype)));
  }
  const Tensor out = op(leaves);
  CHECK(roundings(out, y) < few_roundings);
  sum(out * tensor_of(dy, dtype)).backward();
  for (std::size_t input = 0; input < leaves.size(); ++input) {
    CAPTURE(input);
    CHECK(roundings(leaves[input].grad(), gradients.at(input)) < few_roundings);
  }
}

}  // namespace lockstep::testing::eigen_kernels
