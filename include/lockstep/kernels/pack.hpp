#pragma once

// The room that factors take once `simd/pack.inc` has put them in the order in which tiles read.

#include <cstddef>

#include "lockstep/core/range.hpp"
#include "lockstep/kernels/tile.hpp"

namespace lockstep::detail {

/// The elements that the panels of a right factor need.
constexpr std::size_t panels_size(std::size_t depth, std::size_t columns) {
  return depth * round_up(columns, widest_panel);
}

/// Where the strip that starts at `row` of a transposed left factor is.
template <class T>
Factor<T> packed_strip(const T* packed, std::size_t row, std::size_t depth) {
  return {packed + row * depth, tile_rows, true};
}

}  // namespace lockstep::detail
