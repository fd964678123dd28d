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

/// The size of the piece of c that one task makes.
struct ProductGrid {
  std::size_t rows = 0;
  std::size_t columns = 0;

  /// Each task reads its own rows of a and packs its own columns of b, so square pieces waste
  /// least. A thread gets several pieces only if each is large enough to repay its packing.
  ProductGrid(std::size_t m, std::size_t n, std::size_t k, bool a_transposed);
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
  const ProductGrid grid(product.m, product.n, product.k, product.a.transposed);
  const std::size_t across = ceil_div(product.n, grid.columns);
  const Work work{.name = "product",
                  .tasks = ceil_div(product.m, grid.rows) * across,
                  .cost = gemm_cost(product.m, product.n, product.k),
                  .scratch_bytes = one_row
                                       ? 0
                                       : gemm_scratch_bytes<T>(grid.rows, grid.columns, product.k,
                                                               product.a.transposed)};
  parallel_for(work, [&](PoolTask task) {
    const std::size_t row = task.index / across * grid.rows;
    const std::size_t column = task.index % across * grid.columns;
    const Product<T, B> piece = product.part({row, std::min(row + grid.rows, product.m)},
                                             {column, std::min(column + grid.columns, product.n)});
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
