#pragma once

// The matrix product. The right factor is cut into blocks that fit the second-level cache. Each is
// packed, then met by every strip of the left factor, while the next is fetched from memory.
// The blocks follow from the shape alone, since their depth decides the order of the additions.

#include <algorithm>
#include <array>
#include <cstddef>

#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/pack.hpp"
#include "lockstep/kernels/tile.hpp"
#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

/// c[m, n] = scale * a[m, k] b[k, n] + bias[n], plus c if it accumulates. The shapes are those
/// after any transposing, and c overlaps no other operand.
template <class T>
struct Product {
  std::size_t m = 0;
  std::size_t n = 0;
  std::size_t k = 0;
  Factor<T> a{};
  Factor<T> b{};
  Strided<T> c{};
  bool accumulate = false;
  const T* bias = nullptr;
  T scale = 1;
};

/// How a product is cut up.
template <class T>
struct Blocking {
  static constexpr std::size_t most_rows = 1536;

  /// The limits on a block of b.
  struct Limits {
    std::size_t depth;
    std::size_t bytes;
  };
  /// Leaves room in the cache for the next block. Processors with AVX-512 have more.
  static constexpr Limits modest{256, sizeof(Vec<T>) == 64 ? 262144 : 131072};
  /// When a and c are tall, passing over them less often is worth more than that room.
  static constexpr Limits large{384, 2 * modest.bytes};
  static constexpr std::size_t tall = 256;

  std::size_t rows = 0;
  std::size_t depth = 0;
  std::size_t columns = 0;
  std::size_t scratch_size = 0;

  constexpr Blocking(std::size_t m, std::size_t n, std::size_t k, bool a_transposed) {
    const Limits limits = m > tall && !a_transposed ? large : modest;
    rows = even_step(m, most_rows, tile_rows);
    depth = even_step(k, limits.depth, 16);
    columns = even_step(n, limits.bytes / sizeof(T) / depth, panel_width<T>);
    scratch_size = depth * (columns + (a_transposed ? rows : 0));
  }

  /// A multiple of `unit`, near `most` or below, that cuts `count` into almost equal pieces.
  static constexpr std::size_t even_step(std::size_t count, std::size_t most, std::size_t unit) {
    return count == 0 ? unit : round_up(ceil_div(count, ceil_div(count, most)), unit);
  }
};

/// The most working space that `gemm` takes.
template <class T>
constexpr std::size_t gemm_scratch_bytes(std::size_t m, std::size_t n, std::size_t k,
                                         bool a_transposed) {
  return Blocking<T>(m, n, k, a_transposed).scratch_size * sizeof(T);
}

/// Sets c to the part of the result that does not come from a and b.
template <class T>
void start_from_bias(const Product<T>& product) {
  for (std::size_t row = 0; row < product.m; ++row) {
    T* const c = product.c.row(row);
    for (std::size_t column = 0; column < product.n; ++column) {
      c[column] = (product.accumulate ? c[column] : 0) +
                  (product.bias != nullptr ? product.bias[column] : 0);
    }
  }
}

/// With one row, as in decoding, each element of b is used once, so packing it would not pay.
/// Four stored rows of b are read side by side; past the last, it is read again to no effect.
template <class T>
void multiply_row(const Product<T>& product) {
  constexpr std::size_t together = 4;
  start_from_bias(product);
  const T* const a = product.a.data;
  T* const c = product.c.data;
  for_each_window({0, product.b.transposed ? product.n : product.k}, together, [&](Range rows) {
    const T* b[together];
    for (std::size_t row = 0; row < together; ++row) {
      b[row] = product.b.data + std::min(rows.begin + row, rows.end - 1) * product.b.stride;
    }
    Vec<T> terms[together] = {};
    if (product.b.transposed) {
      along_row<T>(product.k, [&](auto at) {
#pragma GCC unroll 4
        for (std::size_t row = 0; row < together; ++row) {
          terms[row] = fma(at.read(a), at.read(b[row]), terms[row]);
        }
      });
      for (std::size_t row = 0; row < rows.size(); ++row) {
        c[rows.begin + row] += product.scale * sum_lanes(terms[row]);
      }
    } else {
      for (std::size_t row = 0; row < rows.size(); ++row) {
        terms[row] = splat(product.scale * a[rows.begin + row]);
      }
      along_row<T>(product.n, [&](auto at) {
        Vec<T> total = at.read(c);
#pragma GCC unroll 4
        for (std::size_t row = 0; row < together; ++row) {
          total = row < rows.size() ? fma(terms[row], at.read(b[row]), total) : total;
        }
        at.write(c, total);
      });
    }
  });
}

/// A block of b: some of its rows, which are the depth of the sum, and some of its columns.
struct Block {
  Range depth;
  Range columns;
};

template <class T>
Lookahead lookahead(Factor<T> factor, Range rows, Range columns) {
  if (rows.empty() || columns.empty()) {
    return {};
  }
  const Strided<const T> stored{factor.from(rows.begin, columns.begin).data, factor.stride};
  return factor.transposed ? Lookahead(stored, columns.size(), rows.size())
                           : Lookahead(stored, rows.size(), columns.size());
}

/// Adds what `block` contributes to c, and fetches `next` meanwhile.
template <class T>
void multiply_block(const Product<T>& product, Block block, Block next, T* panels,
                    const T* strips) {
  const std::size_t depth = block.depth.size();
  const bool first = block.depth.begin == 0;
  std::array<Lookahead, 2> ahead{lookahead(product.b, next.depth, next.columns)};
  Strip<T> strip{
      .columns = block.columns.size(),
      .depth = depth,
      .b = pack_panels(product.b.from(block.depth.begin, block.columns.begin), depth,
                       block.columns.size(), panels),
      .accumulate = product.accumulate || !first,
      .bias = first && product.bias != nullptr ? product.bias + block.columns.begin : nullptr,
      .scale = product.scale,
      .ahead = &ahead};
  for_each_strip(product.m, [&](Range rows) {
    const Range below{rows.end, std::min(rows.end + tile_rows, product.m)};
    if (product.a.transposed) {
      strip.a = packed_strip(strips, rows, depth);
      ahead[1] = lookahead<T>({strips, depth}, below, {0, depth});
    } else {
      strip.a = product.a.from(rows.begin, block.depth.begin);
      ahead[1] = lookahead(product.a, below, block.depth);
    }
    strip.rows = rows.size();
    strip.c = product.c.from(rows.begin, block.columns.begin);
    multiply_strip(strip);
  });
}

/// A product of at most `blocking.rows` rows.
template <class T>
void multiply_band(const Product<T>& product, const Blocking<T>& blocking, T* scratch) {
  T* const strips = scratch + blocking.depth * blocking.columns;
  const std::size_t down = ceil_div(product.k, blocking.depth);
  const std::size_t across = ceil_div(product.n, blocking.columns);
  // Going across b revisits all of c, and going down it all of a. The smaller stays in the cache.
  const bool go_across = product.a.transposed || product.n <= product.k;
  const auto block_at = [&](std::size_t index) {
    const std::size_t row = (go_across ? index / across : index % down) * blocking.depth;
    const std::size_t column = (go_across ? index % across : index / down) * blocking.columns;
    return Block{{row, std::min(row + blocking.depth, product.k)},
                 {column, std::min(column + blocking.columns, product.n)}};
  };
  for (std::size_t index = 0; index < down * across; ++index) {
    const Block block = block_at(index);
    if (product.a.transposed && block.columns.begin == 0) {
      pack_strips(product.a.from(0, block.depth.begin), product.m, block.depth.size(), strips);
    }
    const Block next = index + 1 < down * across ? block_at(index + 1) : Block{};
    multiply_block(product, block, next, scratch, strips);
  }
}

template <class T>
[[LOCKSTEP_DETAIL_ONE_COPY]] void gemm(const Product<T>& product) {
  if (product.m == 0 || product.n == 0) {
    return;
  }
  if (product.k == 0) {
    start_from_bias(product);
    return;
  }
  if (product.m == 1 && !product.a.transposed) {
    multiply_row(product);
    return;
  }
  const Blocking<T> blocking(product.m, product.n, product.k, product.a.transposed);
  const Scratch<T> scratch(blocking.scratch_size);
  for_each_window({0, product.m}, blocking.rows, [&](Range rows) {
    Product<T> band = product;
    band.m = rows.size();
    band.a = product.a.from(rows.begin, 0);
    band.c = product.c.from(rows.begin, 0);
    multiply_band(band, blocking, scratch.data());
  });
}

}  // namespace lockstep::detail
