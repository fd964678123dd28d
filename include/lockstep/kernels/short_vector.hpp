#pragma once

// Vectors of 16 bytes, which every supported CPU has. They serve loops that wait for memory, and so
// would gain little from a place in the table of kernels, where each is compiled for every
// instruction set.

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "lockstep/kernels/matrix.hpp"

namespace lockstep::detail {

template <class T>
struct ShortVector {
  using Type [[gnu::vector_size(16)]] = T;
  static constexpr std::size_t size = 16 / sizeof(T);

  [[gnu::always_inline]] static Type read(const T* from) {
    Type vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }

  [[gnu::always_inline]] static void write(T* to, Type vector) {
    std::memcpy(to, &vector, sizeof vector);
  }
};

/// `to += from` if `Add`, and otherwise `to = from`. It is inlined, so it suits a few elements.
template <bool Add, class T>
[[gnu::always_inline]] inline void move_run(const T* from, T* to, std::size_t count) {
  using V = ShortVector<T>;
  std::size_t at = 0;
  for (; at + V::size <= count; at += V::size) {
    V::write(to + at, Add ? V::read(to + at) + V::read(from + at) : V::read(from + at));
  }
  for (; at < count; ++at) {
    to[at] = Add ? to[at] + from[at] : from[at];
  }
}

/// to[columns, rows] = the transpose of from[rows, columns]
template <class T>
void transpose_values(std::size_t rows, std::size_t columns, Strided<const T> from, Strided<T> to) {
  using V = ShortVector<T>;
  constexpr std::size_t side = V::size;
  constexpr std::size_t block = 64;  // The rows of `to` that are filled side by side.
  const std::size_t whole_rows = rows - rows % side;
  const std::size_t whole_columns = columns - columns % side;
  for (std::size_t first = 0; first < whole_columns; first += block) {
    const std::size_t last = std::min(first + block, whole_columns);
    for (std::size_t row = 0; row < whole_rows; row += side) {
      for (std::size_t column = first; column < last; column += side) {
        const T* const in = from.data + row * from.stride + column;
        T* const out = to.data + column * to.stride + row;
        const auto a = V::read(in);
        const auto b = V::read(in + from.stride);
        if constexpr (side == 2) {
          V::write(out, __builtin_shufflevector(a, b, 0, 2));
          V::write(out + to.stride, __builtin_shufflevector(a, b, 1, 3));
        } else {
          const auto c = V::read(in + 2 * from.stride);
          const auto d = V::read(in + 3 * from.stride);
          const auto ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
          const auto ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
          const auto cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
          const auto cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
          V::write(out, __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5));
          V::write(out + to.stride, __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7));
          V::write(out + 2 * to.stride, __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5));
          V::write(out + 3 * to.stride, __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7));
        }
      }
    }
  }
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      to.data[column * to.stride + row] = from.data[row * from.stride + column];
    }
  }
}

}  // namespace lockstep::detail
