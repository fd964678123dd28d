#pragma once

// Tensors for tests, and the comparison of gradients with finite differences.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/nn/gradient_check.hpp"

namespace lockstep::testing {

using Numbers = std::vector<double>;
using Tensors = std::vector<Tensor>;

using Bits = std::vector<std::uint64_t>;

/// For comparisons that tell -0 from +0, as `==` on numbers does not. Widening a float keeps its
/// bits apart from every other float's.
inline Bits bits_of(const Numbers& numbers) {
  Bits bits;
  bits.reserve(numbers.size());
  for (const double number : numbers) {
    bits.push_back(std::bit_cast<std::uint64_t>(number));
  }
  return bits;
}

inline Tensor doubles(Shape shape, const Numbers& values) {
  return {std::move(shape), values};
}

inline Tensor integers(Shape shape, const std::vector<std::int32_t>& values) {
  return {std::move(shape), values};
}

inline Tensor noise(Shape shape, std::uint64_t seed) {
  return randn(std::move(shape), Random(seed), DType::float64);
}

/// The largest difference of two elements. It is infinite if the shapes differ or one is NaN.
inline double gap(const Tensor& left, const Tensor& right) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (left.shape() != right.shape()) {
    return infinity;
  }
  const Numbers first = left.to_vector();
  const Numbers second = right.to_vector();
  double largest = 0;
  for (std::size_t index = 0; index < first.size(); ++index) {
    const double difference = std::abs(first[index] - second[index]);
    if (std::isnan(difference)) {
      return infinity;
    }
    largest = std::max(largest, difference);
  }
  return largest;
}

/// How far the gradients of the float64 `parameters` are from central differences.
inline double slope_error(const std::vector<Parameter>& parameters,
                          const std::function<Tensor()>& function) {
  return gradient_error(parameters, function).error;
}

/// The same for an op on random inputs of `shapes`. The op also runs twice on inputs that have a
/// history, so that it must add to gradients as well as write them, and once for each input with
/// the others frozen.
inline double op_slope_error(const std::vector<Shape>& shapes,
                             const std::function<Tensor(const Tensors&)>& op) {
  std::vector<Parameter> parameters;
  parameters.reserve(shapes.size());
  for (const Shape& shape : shapes) {
    parameters.emplace_back(noise(shape, parameters.size()));
  }
  const Tensors inputs(parameters.begin(), parameters.end());
  double largest = slope_error(parameters, [&] {
    Tensors copies;
    for (const Tensor& input : inputs) {
      copies.push_back(input * 1.0);
    }
    const Tensor first = op(copies);
    return first + op(copies) * 0.5;
  });
  for (const Parameter& trained : parameters) {
    for (const Parameter& parameter : parameters) {
      parameter.freeze(!parameter.is(trained));
    }
    largest = std::max(largest, slope_error({trained}, [&] { return op(inputs); }));
  }
  return largest;
}

/// What central differences can resolve.
inline constexpr double slope_tolerance = 2e-7;

/// The gradients of `parameters`, end to end. It forgets them.
inline Numbers take_gradients(const std::vector<Parameter>& parameters) {
  Numbers all;
  for (const Parameter& parameter : parameters) {
    const Numbers values = parameter.grad().to_vector();
    all.insert(all.end(), values.begin(), values.end());
    parameter.zero_grad();
  }
  return all;
}

/// The most activation memory that `work` adds to what is held already.
inline std::size_t activation_peak(const std::function<void()>& work) {
  const std::size_t before = memory_usage().live.activations;
  reset_peak_memory();
  work();
  return memory_usage().highest.activations - before;
}

/// Causal attention from its definition, with the whole matrix of scores.
inline Tensor plain_attention(const Tensor& q, const Tensor& k, const Tensor& v, std::size_t heads,
                              std::size_t key_heads, double scale) {
  const std::size_t batch = q.size(0);
  const std::size_t queries = q.size(1);
  const std::size_t keys = k.size(1);
  const auto by_head = [&](const Tensor& x, std::size_t group) {
    return permute(reshape(x, {batch, x.size(1), key_heads, group, q.size(2) / heads}),
                   {0, 2, 3, 1, 4});
  };
  Numbers mask;
  for (std::size_t index = 0; index < queries * keys; ++index) {
    mask.push_back(index % keys > index / keys + keys - queries ? -1e300 : 0);
  }
  const Tensor scores = matmul(by_head(q, heads / key_heads), transpose(by_head(k, 1))) * scale;
  const Tensor mixed = matmul(softmax(scores + doubles({queries, keys}, mask)), by_head(v, 1));
  return reshape(permute(mixed, {0, 3, 1, 2, 4}), q.shape());
}

}  // namespace lockstep::testing
