#pragma once

// The inside of every matrix product. A tile of the result, six rows by a few vectors, stays in
// registers while a strip of the left factor (six rows) meets a panel of the right one (a few
// vectors of columns, packed row after row). `simd/tile.inc` has the loop.

#include <algorithm>
#include <cstddef>

#include "lockstep/kernels/args/matrix.hpp"

namespace lockstep::detail {

inline constexpr std::size_t tile_rows = 6;

/// Every instruction set's panel width divides this, so working space is the same on all of them.
inline constexpr std::size_t widest_panel = 64;

/// Walks over a block of memory that will soon be needed, asking for two cache lines at each step.
/// Longer bursts would queue up ahead of the tile's own loads, and more steps would slow its loop.
class Lookahead {
 public:
  Lookahead() = default;

  template <class T>
  Lookahead(Strided<const T> block, std::size_t rows, std::size_t columns)
      : row_(reinterpret_cast<const char*>(block.data)),
        stride_(block.stride * sizeof(T)),
        row_bytes_(columns * sizeof(T)),
        rows_(rows) {}

  [[gnu::always_inline]] void step() {
    if (rows_ == 0) {
      return;
    }
    __builtin_prefetch(row_ + offset_, 0, 2);
    __builtin_prefetch(row_ + std::min(offset_ + 64, row_bytes_ - 1), 0, 2);
    offset_ += 128;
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

/// A packed right factor, whose panels start `stride` elements apart.
template <class T>
struct Panels {
  const T* data = nullptr;
  std::size_t stride = 0;
};

/// c[rows, columns] = scale * a[rows, depth] b[depth, columns] + bias, plus c if it accumulates.
template <class T>
struct Strip {
  std::size_t rows = 0;  ///< At most `tile_rows`.
  std::size_t columns = 0;
  std::size_t depth = 0;
  Factor<T> a{};
  Panels<T> b{};
  Strided<T> c{};
  bool accumulate = false;
  const T* bias = nullptr;
  T scale = 1;
  Lookahead* ahead = nullptr;  ///< If given, it advances as the tiles are made.
};

}  // namespace lockstep::detail
