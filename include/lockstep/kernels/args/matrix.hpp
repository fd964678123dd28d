#pragma once

// How kernels are told where their operands and results lie.

#include <cstddef>
#include <cstdint>

namespace lockstep::detail {

/// The upper half of a float.
enum class BFloat16Bits : std::uint16_t {};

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

}  // namespace lockstep::detail
