// A tile of an integer product. Its sums are exact, so every instruction gives the same ones. They
// become floats once for each scale of a: at the chunk's end for int16, and after each block for
// bytes.
//
// Rounded rows of a lie side by side, a vector's worth of them together, as an offset, some words
// and a scale, which repeat for each block. int16 has no use for the offset.

inline constexpr std::size_t integer_strip = IntegerBlocking::strip;

/// How the factors are held: b in q8 or q4, or else both rounded for this product.
enum class Rounding : std::uint8_t { codes, int16, int8 };

/// Where a tile goes.
struct TileResult {
  Strided<float> c{};
  std::size_t rows = 0;
  std::size_t columns = 0;
  const float* scales = nullptr;
  const float* bias = nullptr;
  bool accumulate = false;
};

LOCKSTEP_DETAIL_INLINE Quads word_in_all_lanes(const float* from) {
  std::int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return Quads{} + word;
}

using TileTotals = Floats[integer_strip][tile_vectors];

/// Transposes each square of two lanes of the two vectors. Doing so again undoes it.
LOCKSTEP_DETAIL_INLINE void transpose_pairs(Quads& first, Quads& second) {
  const Vec<float> upper = from_bits<float>(first);
  const Vec<float> lower = from_bits<float>(second);
  first = __builtin_bit_cast(Quads, interleave<1, false>(upper, lower).raw);
  second = __builtin_bit_cast(Quads, interleave<1, true>(upper, lower).raw);
}

/// Adds the products of two words of a row of a, and two of a vector of columns of b.
template <Rounding R, DotProducts D>
LOCKSTEP_DETAIL_INLINE Quads add_words(Quads sum, const float* a, std::size_t row, const float* b) {
  constexpr DotsTag<D> with;
  if constexpr (D == DotProducts::matrices) {
    // After `pair_words`, a vector holds both words of the even lines or of the odd ones. So this
    // sum is of two rows and two columns, until `add_block` sorts them out.
    return add_byte_products(with, sum, load_quads(b + row / 2 * quad_panel),
                             load_quads(a + row % 2 * lanes<float>));
  } else {
    const Quads left[2] = {word_in_all_lanes(a + row), word_in_all_lanes(a + lanes<float> + row)};
    const Quads right[2] = {load_quads(b), load_quads(b + quad_panel)};
    if constexpr (R == Rounding::int16) {
      return add_pair_products(with, add_pair_products(with, sum, right[0], left[0]), right[1],
                               left[1]);
    } else if constexpr (D == DotProducts::words) {
      return add_byte_products(with, add_byte_products(with, sum, right[0], left[0]), right[1],
                               left[1]);
    } else {  // For int8, `sum` is two int16.
      const Quads both =
          add_halves(byte_products(right[0], left[0]), byte_products(right[1], left[1]));
      return R == Rounding::codes ? add_widened(sum, both) : hide(add_halves(sum, both));
    }
  }
}

/// Adds the products of one block of a strip and a panel to `totals`, or starts them with those.
template <Rounding R, DotProducts D, bool First>
LOCKSTEP_DETAIL_INLINE void add_block(const float*& a, const float*& b, std::size_t words,
                                      TileTotals& totals) {
  Quads sums[integer_strip][tile_vectors];
#pragma GCC unroll 4
  for (std::size_t row = 0; row < integer_strip; ++row) {
#pragma GCC unroll 4
    for (std::size_t vector = 0; vector < tile_vectors; ++vector) {
      sums[row][vector] =
          R != Rounding::int16 && keeps_offset ? word_in_all_lanes(a + row) : Quads{};
    }
  }
  a += lanes<float>;
#pragma GCC unroll 2
  for (const float* const end = a + words * lanes<float>; a != end;
       a += 2 * lanes<float>, b += 2 * quad_panel) {
#pragma GCC unroll 4
    for (std::size_t row = 0; row < integer_strip; ++row) {
#pragma GCC unroll 4
      for (std::size_t vector = 0; vector < tile_vectors; ++vector) {
        sums[row][vector] = add_words<R, D>(sums[row][vector], a, row, b + vector * lanes<float>);
      }
    }
  }
  if constexpr (D == DotProducts::matrices) {
#pragma GCC unroll 4
    for (std::size_t vector = 0; vector < tile_vectors; ++vector) {
      transpose_pairs(sums[0][vector], sums[2][vector]);
      transpose_pairs(sums[1][vector], sums[3][vector]);
    }
  }
#pragma GCC unroll 4
  for (std::size_t row = 0; row < integer_strip; ++row) {
#pragma GCC unroll 4
    for (std::size_t vector = 0; vector < tile_vectors; ++vector) {
      Vec<float> scale = a[row];
      if constexpr (R == Rounding::int8) {
        scale = scale * load(b + vector * lanes<float>);
      }
      if constexpr (R == Rounding::int8 && D == DotProducts::none) {
        sums[row][vector] = add_widened(Quads{}, sums[row][vector]);
      }
      totals[row][vector] =
          fuse(as_floats(sums[row][vector]), scale.raw, First ? Floats{} : totals[row][vector]);
    }
  }
  a += lanes<float>;
  b += R == Rounding::int8 ? quad_panel : 0;
}

template <Rounding R, DotProducts D>
[[gnu::noinline]] void integer_tile(const float* a, const float* b, std::size_t blocks,
                                    std::size_t words, const TileResult& result) {
  TileTotals totals;
  add_block<R, D, true>(a, b, words, totals);
  while (R != Rounding::int16 && --blocks != 0) {
    add_block<R, D, false>(a, b, block_words, totals);
  }
  const TileResult to = result;
#pragma GCC unroll 4
  for (std::size_t vector = 0; vector < tile_vectors; ++vector) {
    if (const Place<float> at(Range{vector * lanes<float>, to.columns}); at) {
      const Vec<float> scale = load(to.scales + at.index);
      const Vec<float> bias = to.bias != nullptr ? at.read(to.bias) : Vec<float>(0);
#pragma GCC unroll 4
      for (std::size_t row = 0; row < integer_strip; ++row) {
        if (row < to.rows) {
          const Vec<float> term = fma(Vec<float>(totals[row][vector]), scale, bias);
          at.write(to.c.row(row), to.accumulate ? at.read(to.c.row(row)) + term : term);
        }
      }
    }
  }
}

template <Rounding R, DotProducts Most = most_dots>
auto tile_for(DotProducts dots) -> decltype(&integer_tile<R, DotProducts::none>) {
  if constexpr (Most != DotProducts::none) {
    if (dots < Most) {
      return tile_for<R, static_cast<DotProducts>(static_cast<int>(Most) - 1)>(dots);
    }
  }
  return integer_tile<R, Most>;
}
