#pragma once

// Adding up gradients and reading the result, in whichever floating-point type they are held.

#include <cstddef>

#include "lockstep/core/dtype.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

/// `to = from * factor`, with the product formed in the wider of the two types, or in float.
void scale_values(const void* from, DType from_type, double factor, void* to, DType to_type,
                  std::size_t count);

/// `sum = left + right`, rounded to `dtype`.
void add_values(const void* left, const void* right, void* sum, DType dtype, std::size_t count);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/kernels/fold.ipp"
#endif
