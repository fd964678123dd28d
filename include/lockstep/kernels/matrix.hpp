#pragma once

// How kernels are told where their operands and results lie.

#include <algorithm>
#include <cstddef>

#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

/// A row-major matrix whose rows start `stride` elements apart.
template <class T>
struct Strided {
  T* data = nullptr;
  std::size_t stride = 0;

  T* row(std::size_t index) const { return data + index * stride; }
  Strided from(std::size_t first_row, std::size_t first_column) const {
    return {row(first_row) + first_column, stride};
  }
};

/// A factor of a product: a row-major matrix as it is stored, or its transpose.
template <class T>
struct Factor {
  const T* data = nullptr;
  std::size_t stride = 0;  ///< Between the stored rows.
  bool transposed = false;

  std::size_t row_step() const { return transposed ? 1 : stride; }
  std::size_t column_step() const { return transposed ? stride : 1; }
  Factor from(std::size_t row, std::size_t column) const {
    return {data + row * row_step() + column * column_step(), stride, transposed};
  }
};

/// Where a gradient goes. With no `data` it is not wanted, and is not computed.
template <class T>
struct GradientOut {
  T* data = nullptr;
  bool accumulate = false;

  bool wanted() const { return data != nullptr; }

  /// Makes it ready to be added to.
  void start(std::size_t count) const {
    if (wanted() && !accumulate) {
      std::fill_n(data, count, T{0});
    }
  }
};

/// The sum of the rows of `matrix`: the gradient of a bias.
template <class T>
void column_sums(std::size_t rows, std::size_t columns, Strided<const T> matrix,
                 GradientOut<T> sums) {
  if (!sums.wanted()) {
    return;
  }
  sums.start(columns);
  T* const totals = sums.data;
  std::size_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    along_row<T>(columns, [=](auto at) {
      const Vec<T> upper = at.read(matrix.row(row)) + at.read(matrix.row(row + 1));
      const Vec<T> lower = at.read(matrix.row(row + 2)) + at.read(matrix.row(row + 3));
      at.write(totals, at.read(totals) + (upper + lower));
    });
  }
  for (; row < rows; ++row) {
    along_row<T>(columns,
                 [=](auto at) { at.write(totals, at.read(totals) + at.read(matrix.row(row))); });
  }
}

}  // namespace lockstep::detail
