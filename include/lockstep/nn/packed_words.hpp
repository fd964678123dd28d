#pragma once

// Between the elements of a packed parameter and the 4-byte words that hold them. `dist` cuts,
// gathers and offloads those words as it does any float32 values, and never looks inside. Either
// way, only a few rows exist as floats at one time.

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/kernels/args/packed.hpp"

namespace lockstep::detail {

/// Writes the words `wanted` to `out`. `read` gives a range of the elements.
void pack_words(const Packing& packing, Range wanted, FunctionRef<Range, float*> read, void* out);

/// Writes the elements `wanted` to `out`, as `dtype`. `read` gives a range of the words.
void unpack_words(const Packing& packing, Range wanted, FunctionRef<Range, void*> read, DType dtype,
                  void* out);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/packed_words.ipp"
#endif
