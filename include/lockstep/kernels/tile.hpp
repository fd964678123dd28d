#pragma once

// The inside of every matrix product. A tile of the result, six rows by a few vectors, stays in
// registers while a strip of the left factor (six rows) meets a panel of the right one (a few
// vectors of columns, packed row after row). Each step loads one row of the panel, broadcasts one
// number for each row of the strip, and does a multiply-add for every register of the tile.

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "lockstep/core/arena.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

inline constexpr std::size_t tile_rows = 6;
#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr std::size_t tile_vectors = 4;  // 24 of 32 registers
#else
inline constexpr std::size_t tile_vectors = 2;  // 12 of 16 registers
#endif

template <class T>
inline constexpr std::size_t panel_width = lanes<T>* tile_vectors;

/// Calls `visit(Range)` on strips of at most `tile_rows` rows. A tile of few rows cannot keep the
/// multipliers busy, so the last two strips share what is left.
template <class Visit>
void for_each_strip(std::size_t rows, Visit&& visit) {
  for (std::size_t begin = 0; begin < rows;) {
    const std::size_t left = rows - begin;
    const bool shared = left > tile_rows && left < 2 * tile_rows;
    const std::size_t end = begin + (shared ? left / 2 : std::min(left, tile_rows));
    visit(Range{begin, end});
    begin = end;
  }
}

/// Walks over a block of memory that will soon be needed, asking for one cache line at each step.
/// Asking in bursts would gain nothing: the requests queue up ahead of the tile's own loads.
class Lookahead {
 public:
  Lookahead() = default;

  template <class T>
  Lookahead(Strided<const T> block, std::size_t rows, std::size_t columns)
      : row_(reinterpret_cast<const char*>(block.data)),
        stride_(block.stride * sizeof(T)),
        row_bytes_(columns * sizeof(T)),
        rows_(rows) {}

  void step() {
    if (rows_ == 0) {
      return;
    }
    __builtin_prefetch(row_ + offset_, 0, 2);
    offset_ += cache_line;
    if (offset_ >= row_bytes_ && --rows_ != 0) {
      offset_ = 0;
      row_ += stride_;
    }
  }

 private:
  const char* row_ = nullptr;
  std::size_t stride_ = 0;
  std::size_t row_bytes_ = 0;
  std::size_t rows_ = 0;
  std::size_t offset_ = 0;
};

/// A packed right factor: panels of `panel_width` columns, `stride` elements apart.
template <class T>
struct Panels {
  const T* data = nullptr;
  std::size_t stride = 0;

  Panels from_row(std::size_t row) const { return {data + row * panel_width<T>, stride}; }
};

/// c[rows, columns] = scale * a[rows, depth] b[depth, columns] + bias, plus c if it accumulates.
template <class T>
struct Strip {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t depth = 0;
  Factor<T> a{};
  Panels<T> b{};
  Strided<T> c{};
  bool accumulate = false;
  const T* bias = nullptr;
  T scale = 1;
  std::array<Lookahead, 2>* ahead = nullptr;  ///< If given, they advance as the tiles are made.
};

template <class T, std::size_t Rows, std::size_t Vectors>
[[gnu::noinline, gnu::flatten]] void multiply_tiles(const Strip<T>& strip, std::size_t tiles) {
  // At this pace, 16 strips fetch as much as they read of b.
  constexpr std::size_t steps_per_line = 16 * cache_line / (panel_width<T> * sizeof(T));
  const std::size_t row_step = strip.a.row_step();
  const std::size_t depth_step = strip.a.column_step();
  for (std::size_t tile = 0; tile < tiles; ++tile) {
    const Strided<T> c = strip.c.from(0, tile * panel_width<T>);
    const T* b = strip.b.data + tile * strip.b.stride;
    const T* const end = b + strip.depth * panel_width<T>;
    std::size_t offset = 0;
    Vec<T> sums[Rows][Vectors] = {};
    const auto advance = [&](const T* until) {
#pragma GCC unroll 2
      for (; b != until; b += panel_width<T>, offset += depth_step) {
#pragma GCC unroll 6
        for (std::size_t row = 0; row < Rows; ++row) {
          const Vec<T> a = splat(strip.a.data[row * row_step + offset]);
#pragma GCC unroll 4
          for (std::size_t vector = 0; vector < Vectors; ++vector) {
            sums[row][vector] = fma(a, load(b + vector * lanes<T>), sums[row][vector]);
          }
        }
      }
    };

    if (Vectors == tile_vectors && strip.ahead != nullptr) {
#pragma GCC unroll 6
      for (std::size_t row = 0; row < Rows; ++row) {
        __builtin_prefetch(c.row(row) + Vectors * lanes<T> - 1, 1);
      }
      for (std::size_t left = strip.depth / steps_per_line; left != 0; --left) {
        (*strip.ahead)[0].step();
        (*strip.ahead)[1].step();
        advance(b + steps_per_line * panel_width<T>);
      }
    }
    advance(end);

    const Vec<T> scale = splat(strip.scale);
    const bool accumulate = strip.accumulate;
#pragma GCC unroll 4
    for (std::size_t vector = 0; vector < Vectors; ++vector) {
      const std::size_t column = tile * panel_width<T> + vector * lanes<T>;
      const Vec<T> bias = strip.bias != nullptr ? load(strip.bias + column) : Vec<T>{};
#pragma GCC unroll 6
      for (std::size_t row = 0; row < Rows; ++row) {
        T* const to = c.row(row) + vector * lanes<T>;
        const Vec<T> result = fma(sums[row][vector], scale, bias);
        store(to, accumulate ? load(to) + result : result);
      }
    }
  }
}

/// Runs `tiles` tiles of `vectors` vectors each, by the code made for that shape.
template <class T>
void multiply_tiles(const Strip<T>& strip, std::size_t tiles, std::size_t vectors) {
  static constexpr auto shapes = []<std::size_t... Shape>(std::index_sequence<Shape...>) {
    return std::array{&multiply_tiles<T, Shape / tile_vectors + 1, Shape % tile_vectors + 1>...};
  }
  (std::make_index_sequence<tile_rows * tile_vectors>{});
  shapes[(strip.rows - 1) * tile_vectors + vectors - 1](strip, tiles);
}

/// The last tile of a strip whose width is not a whole number of vectors works on a copy.
template <class T>
[[gnu::noinline]] void multiply_ragged_tile(Strip<T> strip) {
  std::array<T, tile_rows * panel_width<T>> tile{};
  std::array<T, panel_width<T>> bias{};
  const Strided<T> c = std::exchange(strip.c, {tile.data(), panel_width<T>});
  for (std::size_t row = 0; strip.accumulate && row < strip.rows; ++row) {
    std::copy_n(c.row(row), strip.columns, strip.c.row(row));
  }
  if (strip.bias != nullptr) {
    std::copy_n(std::exchange(strip.bias, bias.data()), strip.columns, bias.data());
  }
  multiply_tiles(strip, 1, ceil_div(strip.columns, lanes<T>));
  for (std::size_t row = 0; row < strip.rows; ++row) {
    std::copy_n(strip.c.row(row), strip.columns, c.row(row));
  }
}

template <class T>
void multiply_strip(const Strip<T>& strip) {
  const std::size_t whole = strip.columns / panel_width<T>;
  const std::size_t done = whole * panel_width<T>;
  multiply_tiles(strip, whole, tile_vectors);
  if (done == strip.columns) {
    return;
  }
  Strip<T> edge = strip;
  edge.columns -= done;
  edge.b.data += whole * strip.b.stride;
  edge.c.data += done;
  edge.bias = strip.bias != nullptr ? strip.bias + done : nullptr;
  if (edge.columns % lanes<T> == 0) {
    multiply_tiles(edge, 1, edge.columns / lanes<T>);
  } else {
    multiply_ragged_tile(edge);
  }
}

}  // namespace lockstep::detail
