#pragma once

#include <algorithm>
#include <cstring>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/gemm.hpp"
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

inline void widening_gemm(const PackedProduct& product) {
  parallel_gemm<float, BFloat16Bits>(
      {.m = product.m,
       .n = product.n(),
       .k = product.k(),
       .a = {product.a.data, product.a.stride},
       .b = {reinterpret_cast<const BFloat16Bits*>(product.b.data),
             product.b.packing.row_bytes() / sizeof(BFloat16Bits), product.transposed},
       .c = product.c,
       .accumulate = product.accumulate,
       .bias = product.bias,
       .scale = product.scale},
      kernels<float>().multiply_bf16_row, kernels<float>().multiply_bf16);
}

/// Codes a, by strip, block and row. Rows past the last are zeros.
inline void code_left_factor(const PackedProduct& product, CodedBlock* coded) {
  const std::size_t k = product.k();
  const std::size_t blocks = product.blocks();
  const std::size_t row_bytes = product.b.packing.row_bytes();
  const Scratch<float> scales(product.transposed ? 0 : k);
  float* const factors = product.transposed ? nullptr : scales.data();
  parallel_ranges("scales", product.transposed ? 0 : k, 16, [&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      std::memcpy(factors + row, product.b.data + row * row_bytes, sizeof(float));
    }
  });
  parallel_ranges("quantize", ceil_div(product.m, code_strip), code_strip * k, [&](Range strips) {
    for (std::size_t strip = strips.begin; strip < strips.end; ++strip) {
      CodedBlock* const to = coded + strip * blocks * code_strip;
      const std::size_t rows = std::min(code_strip, product.m - strip * code_strip);
      if (rows < code_strip) {
        std::memset(to, 0, blocks * code_strip * sizeof(CodedBlock));
      }
      for (std::size_t row = 0; row < rows; ++row) {
        kernels<float>().code_activations(product.a.row(strip * code_strip + row), factors, k,
                                          to + row);
      }
    }
  });
}

inline void integer_gemm(const PackedProduct& product) {
  const std::size_t strips = ceil_div(product.m, code_strip);
  const Scratch<CodedBlock> coded(strips * code_strip * product.blocks());
  CodedBlock* const a = coded.data();
  code_left_factor(product, a);
  // The tiles, column after column, are cut into equal runs, so few weights are packed twice.
  const std::size_t tiles = ceil_div(product.n(), code_block) * strips;
  const std::size_t cost = gemm_cost(product.m, product.n(), product.k()) / 2;
  const std::size_t threads = threads_for(cost);
  const std::size_t tasks = threads * std::clamp<std::size_t>(cost / threads >> 22U, 1, 8);
  const Work work{.name = "integer product",
                  .tasks = tasks,
                  .cost = cost,
                  .scratch_bytes = product.scratch_bytes()};
  parallel_for(work, [&](PoolTask task) {
    if (product.m == 1 && product.transposed) {
      kernels<float>().multiply_coded_row(product, a, chunk_at(product.n(), tasks, task.index),
                                          task.scratch<float>());
      return;
    }
    const Range mine = chunk_at(tiles, tasks, task.index);
    for (std::size_t panel = mine.begin / strips; panel * strips < mine.end; ++panel) {
      kernels<float>().multiply_coded(product, a,
                                      within(mine, {panel * strips, (panel + 1) * strips}),
                                      panel * code_block, task.scratch<float>());
    }
  });
}

LOCKSTEP_INLINE void packed_gemm(const PackedProduct& product) {
  if (product.m != 0) {
    (product.b.packing.type == BaseType::bf16 ? widening_gemm : integer_gemm)(product);
  }
}

}  // namespace lockstep::detail
