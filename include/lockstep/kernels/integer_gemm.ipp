#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/gemm.hpp"
#include "lockstep/kernels/integer_gemm.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void integer_gemm(const MixedProduct& mixed) {
  const Product<float>& product = mixed.product;
  if (product.m == 0 || product.n == 0) {
    return;
  }
  const bool one_row = product.m == 1 && !product.a.transposed && mixed.has_codes() &&
                       product.b.transposed && product.k != 0;
  static_assert(widest_panel % code_block == 0, "a piece starts at a block of codes");
  const ProductGrid grid(product.m, product.n, product.k, true, IntegerBlocking::strip);
  const std::size_t row_bytes =  // The row of a, and some expanded rows of q4.
      ceil_div(product.k, code_block) *
      (sizeof(CodedBlock) + IntegerBlocking::most_lanes * code_block);
  const Work work{
      .name = "integer product",
      .tasks = grid.tasks(),
      .cost = gemm_cost(product.m, product.n, product.k),
      .scratch_bytes =
          one_row ? row_bytes : IntegerBlocking(mixed, grid.rows).scratch_size() * sizeof(float)};
  parallel_for(work, [&](PoolTask task) {
    const Range columns = grid.columns_of(task.index);
    if (one_row) {
      kernels<float>().multiply_coded_row(mixed, columns, task.scratch<float>());
    } else {
      kernels<float>().multiply_integers(mixed, grid.rows_of(task.index), columns, cpu_level().dots,
                                         task.scratch<float>());
    }
  });
}

}  // namespace lockstep::detail
