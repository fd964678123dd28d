#pragma once

// Shares out the products of `args/integer_product.hpp` among a rank's threads.

#include "lockstep/kernels/args/integer_product.hpp"

namespace lockstep::detail {

/// Either b is in q8 or q4, or `matmul` is a type of integers.
void integer_gemm(const MixedProduct& mixed);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/kernels/integer_gemm.ipp"
#endif
