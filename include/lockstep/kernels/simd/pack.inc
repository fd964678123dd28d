// Copies the factors of a product into the order in which tiles read them. A b that is held in
// bfloat16 is widened on the way, so it gives the bits that the same values give as floats.

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> read_factor(Place<T> at, const T* row) {
  return at.read(row);
}

LOCKSTEP_DETAIL_INLINE Vec<float> read_factor(Place<float> at, const BFloat16Bits* row) {
  if (__builtin_expect(at.end - at.index >= lanes<float>, 1)) {
    HalfWords halves;
    std::memcpy(&halves, row + at.index, sizeof halves);
    return from_bits<float>(widen_lanes(halves) << 16U);
  }
  HalfWords last{};
  std::memcpy(&last, row + at.index, (at.end - at.index) * sizeof *row);
  return from_bits<float>(widen_lanes(last) << 16U);
}

template <class T, std::size_t Run = lanes<T> / 2>
LOCKSTEP_DETAIL_INLINE void transpose(Vec<T> (&square)[lanes<T>]) {
  if constexpr (Run != 0) {
#pragma GCC unroll 8
    for (std::size_t pair = 0; pair < lanes<T> / 2; ++pair) {
      const std::size_t row = pair / Run * 2 * Run + pair % Run;
      const Vec<T> upper = square[row];
      square[row] = interleave<Run, false>(upper, square[row + Run]);
      square[row + Run] = interleave<Run, true>(upper, square[row + Run]);
    }
    transpose<T, Run / 2>(square);
  }
}

/// The rows of a transposed b that one square of vectors holds. Two bfloat16 share a lane, which
/// halves the shuffles.
template <class B>
inline constexpr std::size_t square_depth = vector_bytes / sizeof(B);

/// Reads a vector from each of the first stored rows, and transposes them. If there are fewer
/// `lines` than lanes, it repeats the last.
template <class T, class B>
LOCKSTEP_DETAIL_INLINE void read_square(Strided<const B> from, std::size_t lines,
                                        Vec<T> (&square)[lanes<T>]) {
#pragma GCC unroll 16
  for (std::size_t line = 0; line < lanes<T>; ++line) {
    Raw<T> words;
    std::memcpy(&words, from.row(line < lines ? line : lines - 1), sizeof words);
    square[line] = Vec<T>(words);
  }
  transpose(square);
}

template <class B, class T>
LOCKSTEP_DETAIL_INLINE Vec<T> row_of_square(const Vec<T> (&square)[lanes<T>], std::size_t row) {
  if constexpr (std::is_same_v<B, T>) {
    return square[row];
  } else {
    const Integers<T> pairs = square[row / 2].bits();
    return from_bits<T>(row % 2 == 0 ? pairs << 16U : pairs & -0x10000);
  }
}

/// Packs b[depth, columns] at `to`, filling the last vector of columns with zeros. It reads along
/// the stored rows.
template <class T, class B = T, std::size_t Width = panel_width<T>>
[[gnu::noinline]] Panels<T> pack_panels(Factor<B> b, std::size_t depth, std::size_t columns,
                                        T* to) {
  constexpr std::size_t width = Width;
  if (!b.transposed) {
    constexpr std::size_t together = 8;  // Stored rows read side by side.
    for (std::size_t first = 0; first < depth; first += together) {
      const std::size_t end = std::min(first + together, depth);
      for (Place<T> at(columns); at; ++at) {
        T* const into = to + at.index / width * width * depth + at.index % width;
        for (std::size_t row = first; row < end; ++row) {
          store(into + row * width, read_factor(at, b.data + row * b.stride));
        }
      }
    }
    return {to, width * depth};
  }
  for (std::size_t column = 0; column < columns; column += lanes<T>) {
    T* const into = to + column / width * width * depth + column % width;
    const Strided<const B> from{b.data + column * b.stride, b.stride};
    const std::size_t in_squares =
        column + lanes<T> <= columns ? depth - depth % square_depth<B> : 0;
    for (std::size_t row = 0; row < in_squares; row += square_depth<B>) {
      Vec<T> square[lanes<T>];
      read_square(from.from(0, row), lanes<T>, square);
#pragma GCC unroll 32
      for (std::size_t step = 0; step < square_depth<B>; ++step) {
        store(into + (row + step) * width, row_of_square<B>(square, step));
      }
    }
    const std::size_t lines = std::min(lanes<T>, columns - column);
    for (std::size_t row = in_squares; row < depth; ++row) {
      store(into + row * width, Vec<T>(0));
#pragma GCC unroll 1
      for (std::size_t line = 0; line < lines; ++line) {
        into[row * width + line] = read_factor(Place<T>(1), from.row(line) + row).raw[0];
      }
    }
  }
  return {to, width * depth};
}

/// Packs a transposed a[rows, depth], so that a strip is not spread over `depth` cache lines.
template <class T>
[[gnu::noinline]] void pack_strips(Factor<T> a, std::size_t rows, std::size_t depth, T* to) {
  constexpr std::size_t together = 8;  // Stored rows read side by side.
  for (std::size_t first = 0; first < depth; first += together) {
    const std::size_t steps = std::min(together, depth - first);
    for (std::size_t row = 0; row < rows; row += tile_rows) {
      const Strided<const T> from{a.data + first * a.stride + row, a.stride};
      const Strided<T> into{to + row * depth + first * tile_rows, tile_rows};
      if (row + tile_rows <= rows && steps == together) {
#pragma GCC unroll 8
        for (std::size_t step = 0; step < together; ++step) {
          std::memcpy(into.row(step), from.row(step), tile_rows * sizeof(T));
        }
      } else {
        for (std::size_t step = 0; step < steps; ++step) {
          std::memcpy(into.row(step), from.row(step), std::min(tile_rows, rows - row) * sizeof(T));
        }
      }
    }
  }
}
