#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// Sizes from the outermost dimension to the innermost. A scalar has none.
using Shape = std::vector<std::size_t>;

namespace detail {

/// "[2, 3]"
std::string describe(const Shape& shape);

std::size_t element_count(const Shape& shape);

/// The index of dimension `dim`, which counts from the end if negative.
std::size_t dimension_index(const Shape& shape, int dim);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/shape.ipp"
#endif
