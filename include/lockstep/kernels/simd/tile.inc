// Each step of a tile loads one row of the panel, broadcasts one number for each row of the strip,
// and does a multiply-add for every register of the tile.

template <class T>
inline constexpr std::size_t panel_width = tile_vectors* lanes<T>;

/// The part of `panels` from a row and a column on. The column is the first of a panel.
template <class T>
Panels<T> panels_from(Panels<T> panels, std::size_t row, std::size_t column) {
  return {panels.data + column / panel_width<T> * panels.stride + row * panel_width<T>,
          panels.stride};
}

template <class T, std::size_t Vectors>
LOCKSTEP_DETAIL_INLINE void tile_step(const T* const (&a)[tile_rows], std::size_t offset,
                                      const T* b, Raw<T> (&sums)[tile_rows][Vectors]) {
#pragma GCC unroll 6
  for (std::size_t row = 0; row < tile_rows; ++row) {
    const Vec<T> left = a[row][offset];
#pragma GCC unroll 4
    for (std::size_t vector = 0; vector < Vectors; ++vector) {
      sums[row][vector] = fuse_onto(sums[row][vector], left.raw, load(b + vector * lanes<T>).raw);
    }
  }
}

/// Makes the tiles of `columns`, each of `Vectors` vectors. The last vector may be partly in use.
/// A strip of fewer than six rows repeats its last, to no effect.
template <class T, std::size_t Vectors>
[[gnu::noinline]] void multiply_tiles(const Strip<T>& strip, Range columns) {
  constexpr std::size_t stretch = 16;  // Steps between two requests for memory.
  const std::size_t depth_step = strip.a.column_step();
  const T* a[tile_rows];
#pragma GCC unroll 6
  for (std::size_t row = 0; row < tile_rows; ++row) {
    a[row] = strip.a.data + (row < strip.rows ? row : strip.rows - 1) * strip.a.row_step();
  }
  for (std::size_t column = columns.begin; column < columns.end; column += panel_width<T>) {
    const T* b = panels_from(strip.b, 0, column).data;
    const T* const end = b + strip.depth * panel_width<T>;
    std::size_t offset = 0;
    Raw<T> sums[tile_rows][Vectors] = {};
    for (std::size_t row = 0; strip.ahead != nullptr && row < strip.rows; ++row) {
#pragma GCC unroll 4
      for (std::size_t line = 0; line < Vectors * lanes<T>; line += 64 / sizeof(T)) {
        __builtin_prefetch(strip.c.row(row) + column + line, 1);
      }
    }
    // A core that is shared is short of instruction slots, so the loop's own must be few.
    for (std::size_t left = tile_vectors > 1 ? strip.depth / stretch : 0; left != 0; --left) {
      if (strip.ahead != nullptr) {
        strip.ahead->step();
      }
#pragma GCC unroll 1
      for (const T* const until = b + stretch * panel_width<T>; b != until;
           b += 4 * panel_width<T>) {
#pragma GCC unroll 4
        for (std::size_t step = 0; step < 4; ++step, offset += depth_step) {
          asm("" : "+r"(offset));  // Or each step gets an index of its own, and registers run out.
          tile_step(a, offset, b + step * panel_width<T>, sums);
        }
      }
    }
#pragma GCC unroll 1
    for (; b != end; b += panel_width<T>, offset += depth_step) {
      tile_step(a, offset, b, sums);
    }

    const Vec<T> scale = strip.scale;
    const bool accumulate = strip.accumulate;
    const std::size_t rows = strip.rows;
    const Strided<T> c = strip.c.from(0, column);
    const Place<T> last(Range{(Vectors - 1) * lanes<T>, columns.end - column});
    Raw<T> bias[Vectors] = {};
    if (strip.bias != nullptr) {
#pragma GCC unroll 4
      for (std::size_t vector = 0; vector + 1 < Vectors; ++vector) {
        bias[vector] = load(strip.bias + column + vector * lanes<T>).raw;
      }
      bias[Vectors - 1] = last.read(strip.bias + column).raw;
    }
#pragma GCC unroll 6
    for (std::size_t row = 0; row < tile_rows; ++row) {
      if (row < rows) {
#pragma GCC unroll 4
        for (std::size_t vector = 0; vector < Vectors; ++vector) {
          const Vec<T> result(fuse(sums[row][vector], scale.raw, bias[vector]));
          if (T* const to = c.row(row) + vector * lanes<T>; vector + 1 < Vectors) {
            store(to, accumulate ? load(to) + result : result);
          } else {
            last.write(c.row(row), accumulate ? last.read(c.row(row)) + result : result);
          }
        }
      }
    }
  }
}

/// The last tile of a strip is made by the code for the fewest vectors that hold it.
template <class T, std::size_t Vectors = tile_vectors>
void multiply_edge(const Strip<T>& strip, Range columns) {
  if constexpr (Vectors > 1) {
    if (columns.size() <= (Vectors - 1) * lanes<T>) {
      multiply_edge<T, Vectors - 1>(strip, columns);
      return;
    }
  }
  multiply_tiles<T, Vectors>(strip, columns);
}

template <class T>
[[gnu::noinline]] void multiply_strip(const Strip<T>& strip) {
  const std::size_t whole = strip.columns - strip.columns % panel_width<T>;
  if (whole != 0) {
    multiply_tiles<T, tile_vectors>(strip, {0, whole});
  }
  if (whole != strip.columns) {
    multiply_edge(strip, {whole, strip.columns});
  }
}
