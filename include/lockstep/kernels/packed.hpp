#pragma once

// Making, reading and multiplying by the packed matrices of `args/packed.hpp`.

#include <cstddef>
#include <cstdint>

#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

/// Packs `rows` whole rows.
void pack_rows(const Packing& packing, std::size_t rows, const float* values, std::uint8_t* to);

/// On the calling thread.
void unpack_row(const PackedMatrix& matrix, std::size_t row, float* values);

void packed_gemm(const MixedProduct& mixed);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/kernels/packed.ipp"
#endif
