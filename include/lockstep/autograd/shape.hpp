#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// Sizes from the outermost dimension to the innermost. A scalar has none.
using Shape = std::vector<std::size_t>;

namespace detail {

/// "[2, 3]"
inline std::string describe(const Shape& shape) {
  std::string text = "[";
  for (const std::size_t size : shape) {
    text += text.size() > 1 ? ", " : "";
    text += std::to_string(size);
  }
  return text + "]";
}

inline std::size_t element_count(const Shape& shape) {
  constexpr std::size_t limit = std::numeric_limits<std::size_t>::max() / 64;
  std::size_t count = 1;
  for (const std::size_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count) || count > limit) {
      fail("a tensor of shape ", describe(shape), " has too many elements");
    }
  }
  return count;
}

/// The index of dimension `dim`, which counts from the end if negative.
inline std::size_t dimension_index(const Shape& shape, int dim) {
  const auto rank = static_cast<int>(shape.size());
  if (dim < -rank || dim >= rank) {
    fail("a tensor of shape ", describe(shape), " has no dimension ", dim);
  }
  return static_cast<std::size_t>(dim < 0 ? dim + rank : dim);
}

}  // namespace detail
}  // namespace lockstep
