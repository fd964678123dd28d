#pragma once

// Copies the factors of a product into the order in which tiles read them.

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "lockstep/core/range.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/tile.hpp"
#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

/// The elements that `pack_panels` needs.
template <class T>
constexpr std::size_t panels_size(std::size_t depth, std::size_t columns) {
  return depth * round_up(columns, panel_width<T>);
}

/// Writes the transpose of a square of `lanes` rows into a panel.
template <class T>
void transpose_square(Strided<const T> from, T* to) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-attributes"  // x86 vectors are marked may_alias.
  Eigen::internal::PacketBlock<Packet<T>, lanes<T>> square;
#pragma GCC diagnostic pop
#pragma GCC unroll 16
  for (std::size_t row = 0; row < lanes<T>; ++row) {
    square.packet[row] = packet(load(from.row(row)));
  }
  Eigen::internal::ptranspose(square);
#pragma GCC unroll 16
  for (std::size_t row = 0; row < lanes<T>; ++row) {
    store(to + row * panel_width<T>, __builtin_bit_cast(Vec<T>, square.packet[row]));
  }
}

/// Packs b[depth, columns] at `to`, filling the last vector of columns with zeros.
template <class T>
[[gnu::noinline, gnu::flatten]] Panels<T> pack_panels(Factor<T> b, std::size_t depth,
                                                      std::size_t columns, T* to) {
  constexpr std::size_t width = panel_width<T>;
  const auto place = [=](std::size_t row, std::size_t column) {
    return to + column / width * width * depth + row * width + column % width;
  };

  // Whole squares go a vector at a time, in an order that reads along the stored rows.
  const std::size_t whole_rows = depth - depth % lanes<T>;
  const std::size_t whole_columns = columns - columns % lanes<T>;
  if (b.transposed) {
    for (std::size_t column = 0; column < whole_columns; column += lanes<T>) {
      for (std::size_t row = 0; row < whole_rows; row += lanes<T>) {
        transpose_square<T>({b.data + column * b.stride + row, b.stride}, place(row, column));
      }
    }
  } else {
    for (std::size_t row = 0; row < whole_rows; row += lanes<T>) {
      for (std::size_t column = 0; column < whole_columns; column += lanes<T>) {
        const Strided<const T> from{b.data + row * b.stride + column, b.stride};
        T* const square = place(row, column);
#pragma GCC unroll 16
        for (std::size_t line = 0; line < lanes<T>; ++line) {
          store(square + line * width, load(from.row(line)));
        }
      }
    }
  }

  const auto copy_edge = [=](Range rows, Range edge) {
    for (std::size_t column = edge.begin; column < edge.end; ++column) {
      for (std::size_t row = rows.begin; row < rows.end; ++row) {
        *place(row, column) = column < columns ? *b.from(row, column).data : T{0};
      }
    }
  };
  if (whole_rows < depth) {
    copy_edge({whole_rows, depth}, {0, whole_columns});
  }
  copy_edge({0, depth}, {whole_columns, round_up(columns, lanes<T>)});
  return {to, width * depth};
}

/// Where `pack_strips` put the strip `rows`.
template <class T>
Factor<T> packed_strip(const T* packed, Range rows, std::size_t depth) {
  return {packed + rows.begin * depth, rows.size(), true};
}

/// Packs a transposed a[rows, depth], so that a strip is not spread over `depth` cache lines.
template <class T>
[[gnu::noinline, gnu::flatten]] void pack_strips(Factor<T> a, std::size_t rows, std::size_t depth,
                                                 T* to) {
  constexpr std::size_t together = 8;  // Stored rows read side by side.
  for_each_window({0, depth}, together, [=](Range steps) {
    for_each_strip(rows, [=](Range strip) {
      const Strided<const T> from{a.from(strip.begin, steps.begin).data, a.stride};
      const Strided<T> into{to + strip.begin * depth + steps.begin * strip.size(), strip.size()};
      if (strip.size() == tile_rows && steps.size() == together) {
#pragma GCC unroll 8
        for (std::size_t step = 0; step < together; ++step) {
          std::memcpy(into.row(step), from.row(step), tile_rows * sizeof(T));
        }
      } else {
        for (std::size_t step = 0; step < steps.size(); ++step) {
          std::copy_n(from.row(step), strip.size(), into.row(step));
        }
      }
    });
  });
}

}  // namespace lockstep::detail
