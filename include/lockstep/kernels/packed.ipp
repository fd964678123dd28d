#pragma once

#include <cstring>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/gemm.hpp"
#include "lockstep/kernels/integer_gemm.hpp"
#include "lockstep/kernels/packed.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void pack_rows(const Packing& packing, std::size_t rows, const float* values,
                               std::uint8_t* to) {
  const std::size_t bytes = packing.row_bytes();
  parallel_ranges("quantize", rows, 4 * packing.columns, [&](Range part) {
    for (std::size_t row = part.begin; row < part.end; ++row) {
      const float* const from = values + row * packing.columns;
      if (packing.type == BaseType::bf16) {
        std::memset(to + (row + 1) * bytes - 2, 0, 2);  // The padding of an odd length.
        kernels<float>().narrow(Half::bfloat16, from, to + row * bytes, packing.columns);
      } else {
        kernels<float>().encode_row(packing, from, to + row * bytes);
      }
    }
  });
}

LOCKSTEP_INLINE void unpack_row(const PackedMatrix& matrix, std::size_t row, float* values) {
  if (matrix.packing.type == BaseType::bf16) {
    kernels<float>().widen(Half::bfloat16, matrix.data + row * matrix.packing.row_bytes(), values,
                           matrix.packing.columns);
  } else {
    kernels<float>().decode_row(matrix, row, values);
  }
}

LOCKSTEP_INLINE void packed_gemm(const MixedProduct& mixed) {
  if (mixed.has_codes() || mixed.matmul != Matmul::fp32) {
    integer_gemm(mixed);
    return;
  }
  const Product<float>& product = mixed.product;
  parallel_gemm<float, BFloat16Bits>({product.m, product.n, product.k, product.a, mixed.halves(),
                                      product.c, product.accumulate, product.bias, product.scale},
                                     kernels<float>().multiply_bf16_row,
                                     kernels<float>().multiply_bf16);
}

}  // namespace lockstep::detail
