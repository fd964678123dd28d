#pragma once

// GEMM. Threads divide the rows and columns of the result, and never the inner dimension, so the
// number of threads does not change a bit.

#include <algorithm>
#include <cstddef>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

/// The working space of one thread's product, or of any with smaller `m` and `n`.
template <class T>
constexpr std::size_t gemm_scratch_bytes(std::size_t m, std::size_t n, std::size_t k,
                                         bool a_transposed) {
  return Blocking<T>::scratch_size(m, n, k, a_transposed) * sizeof(T);
}

/// In the units of `work_grain`. Reading a factor costs as much as multiplying it by 16 rows.
constexpr std::size_t gemm_cost(std::size_t m, std::size_t n, std::size_t k) {
  return (m + 16) * n * k / 16;
}

/// How c is cut into pieces, one for each task.
struct ProductGrid {
  std::size_t m;
  std::size_t n;
  std::size_t rows;  ///< Of a piece.
  std::size_t columns;

  /// Each task reads its own rows of a and packs its own columns of b, so square pieces waste
  /// least. A thread gets several pieces only if that adds little packing. Rows are cut at
  /// multiples of `strip`.
  ProductGrid(std::size_t all_rows, std::size_t all_columns, std::size_t k, bool packs_a,
              std::size_t strip);

  std::size_t tasks() const { return ceil_div(m, rows) * ceil_div(n, columns); }
  Range rows_of(std::size_t task) const {
    const std::size_t first = task / ceil_div(n, columns) * rows;
    return {first, std::min(first + rows, m)};
  }
  Range columns_of(std::size_t task) const {
    const std::size_t first = task % ceil_div(n, columns) * columns;
    return {first, std::min(first + columns, n)};
  }
};

/// On the calling thread alone, with `gemm_scratch_bytes` of working space. This is for a task.
template <class T>
void gemm(const Product<T>& product, T* scratch) {
  if (product.m == 1 && !product.a.transposed) {
    kernels<T>().multiply_row(product);
  } else if (product.m != 0 && product.n != 0) {
    kernels<T>().multiply(product, scratch);
  }
}

/// Shares out `product`, to a kernel for one row or a kernel for many.
template <class T, class B>
void parallel_gemm(const Product<T, B>& product,
                   std::type_identity_t<void (*)(const Product<T, B>&)> multiply_row,
                   std::type_identity_t<void (*)(const Product<T, B>&, T*)> multiply) {
  if (product.m == 0 || product.n == 0) {
    return;
  }
  const bool one_row = product.m == 1 && !product.a.transposed;
  const ProductGrid grid(product.m, product.n, product.k, product.a.transposed, tile_rows);
  const Work work{.name = "product",
                  .tasks = grid.tasks(),
                  .cost = gemm_cost(product.m, product.n, product.k),
                  .scratch_bytes = one_row
                                       ? 0
                                       : gemm_scratch_bytes<T>(grid.rows, grid.columns, product.k,
                                                               product.a.transposed)};
  parallel_for(work, [&](PoolTask task) {
    const Product<T, B> piece = product.part(grid.rows_of(task.index), grid.columns_of(task.index));
    if (one_row) {
      multiply_row(piece);
    } else {
      multiply(piece, task.scratch<T>());
    }
  });
}

template <class T>
void gemm(const Product<T>& product) {
  parallel_gemm(product, kernels<T>().multiply_row, kernels<T>().multiply);
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/kernels/gemm.ipp"
#endif
