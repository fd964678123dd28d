#pragma once

#include <limits>

#include "lockstep/autograd/shape.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string describe(const Shape& shape) {
  std::string text = "[";
  for (const std::size_t size : shape) {
    text += text.size() > 1 ? ", " : "";
    text += std::to_string(size);
  }
  return text + "]";
}

LOCKSTEP_INLINE std::size_t element_count(const Shape& shape) {
  constexpr std::size_t limit = std::numeric_limits<std::size_t>::max() / 64;
  std::size_t count = 1;
  for (const std::size_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count) || count > limit) {
      fail("a tensor of shape ", describe(shape), " has too many elements");
    }
  }
  return count;
}

LOCKSTEP_INLINE std::size_t dimension_index(const Shape& shape, int dim) {
  const auto rank = static_cast<int>(shape.size());
  if (dim < -rank || dim >= rank) {
    fail("a tensor of shape ", describe(shape), " has no dimension ", dim);
  }
  return static_cast<std::size_t>(dim < 0 ? dim + rank : dim);
}

}  // namespace lockstep::detail
