#pragma once

#include <algorithm>
#include <cstddef>

#include "lockstep/core/range.hpp"
#include "lockstep/kernels/args/matrix.hpp"
#include "lockstep/kernels/tile.hpp"

namespace lockstep::detail {

/// c[m, n] = scale * a[m, k] b[k, n] + bias[n], plus c if it accumulates. The shapes are those
/// after any transposing, and c overlaps no other operand. b is held as `B`.
template <class T, class B = T>
struct Product {
  std::size_t m = 0;
  std::size_t n = 0;
  std::size_t k = 0;
  Factor<T> a{};
  Factor<B> b{};
  Strided<T> c{};
  bool accumulate = false;
  const T* bias = nullptr;
  T scale = 1;

  /// The product that gives some rows and columns of c.
  Product part(Range rows, Range columns) const {
    Product piece = *this;
    piece.m = rows.size();
    piece.n = columns.size();
    piece.a = a.from(rows.begin, 0);
    piece.b = b.from(0, columns.begin);
    piece.c = c.from(rows.begin, columns.begin);
    piece.bias = bias != nullptr ? bias + columns.begin : nullptr;
    return piece;
  }
};

/// How one thread cuts a product into blocks. An element of c is a chain of fused multiply-adds
/// along each `depth` of k, and then the sum of those chains. So `depth`, which follows from k
/// alone, decides the bits, and the rows and columns may be cut to suit the cache and the threads.
template <class T>
struct Blocking {
  static constexpr std::size_t most_depth = 384;
  static constexpr std::size_t most_rows = 768;
  static constexpr std::size_t most_bytes = 393216;  ///< Of a block of b.

  std::size_t rows = 0;  ///< Of a transposed a, that are packed together.
  std::size_t depth = 0;
  std::size_t columns = 0;

  constexpr Blocking(std::size_t m, std::size_t n, std::size_t k, std::size_t bytes = most_bytes)
      : rows(even_step(m, most_rows, tile_rows)),
        depth(even_step(k, most_depth, 16)),
        columns(even_step(n, round_up(bytes / sizeof(T) / depth, widest_panel), widest_panel)) {}

  /// The elements of working space that suffice for this product, and for any part of it.
  static constexpr std::size_t scratch_size(std::size_t m, std::size_t n, std::size_t k,
                                            bool a_transposed) {
    const std::size_t step = even_step(k, most_depth, 16);
    const std::size_t panels = round_up(std::min(n, most_bytes / sizeof(T) / step), widest_panel);
    return step * (panels + (a_transposed ? round_up(std::min(m, most_rows), tile_rows) : 0));
  }

  /// A block size that cuts `count` into almost equal blocks. It is a multiple of `unit`, and is at
  /// most `most` if that is such a multiple too.
  static constexpr std::size_t even_step(std::size_t count, std::size_t most, std::size_t unit) {
    return count == 0 ? unit : round_up(ceil_div(count, ceil_div(count, most)), unit);
  }
};

}  // namespace lockstep::detail
