#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/gemm.hpp"
#include "lockstep/kernels/integer_gemm.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void integer_gemm(const MixedProduct& mixed) {
  const Product<float>& product = mixed.product;
  if (product.m == 0 || product.n == 0) {
    return;
  }
  const bool one_row = product.m == 1 && mixed.has_codes() && product.b.transposed;
  const ProductGrid grid(product.m, product.n, product.k, true);
  const std::size_t down = ceil_div(product.m, grid.rows);
  const std::size_t rows = round_up(ceil_div(product.m, down), IntegerBlocking::strip);
  const std::size_t columns = one_row ? grid.columns : round_up(grid.columns, code_block);
  const std::size_t across = ceil_div(product.n, columns);
  const std::size_t row_bytes =  // The row of a, and four expanded rows of q4.
      ceil_div(product.k, code_block) * (sizeof(CodedBlock) + 4 * code_block);
  const Work work{
      .name = "integer product",
      .tasks = ceil_div(product.m, rows) * across,
      .cost = gemm_cost(product.m, product.n, product.k),
      .scratch_bytes =
          one_row ? row_bytes : IntegerBlocking(mixed, rows).scratch_size() * sizeof(float)};
  parallel_for(work, [&](PoolTask task) {
    const std::size_t row = task.index / across * rows;
    const std::size_t column = task.index % across * columns;
    const Range mine{column, std::min(column + columns, product.n)};
    if (one_row) {
      kernels<float>().multiply_coded_row(mixed, mine, task.scratch<float>());
    } else {
      kernels<float>().multiply_integers(mixed, {row, std::min(row + rows, product.m)}, mine,
                                         task.scratch<float>());
    }
  });
}

}  // namespace lockstep::detail
