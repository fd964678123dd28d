// One thread's integer product. For each chunk of the sum it rounds a band of rows of a, and then
// for each block of columns it rounds b and makes the tiles.

/// The two rounded factors of a chunk, in one thread's working space.
struct RoundedFactors {
  Rounding rounding;
  DotProducts dots;
  std::size_t blocks;  ///< The scales of each row of a.
  std::size_t words;   ///< In a block.
  float* a;
  float* b;
  float* spare;
  float scales[IntegerBlocking::columns];  ///< Of the columns of b.

  RoundedFactors(const MixedProduct& mixed, const IntegerBlocking& blocking, std::size_t depth,
                 DotProducts with, float* scratch)
      : rounding(mixed.has_codes()              ? Rounding::codes
                 : mixed.matmul == Matmul::int8 ? Rounding::int8
                                                : Rounding::int16),
        dots(with),
        blocks(rounding == Rounding::int16 ? 1 : ceil_div(depth, code_block)),
        words(rounding == Rounding::int16 ? round_up(depth, 4) / 2 : block_words),
        a(scratch),
        b(a + blocking.left_size()),
        spare(b + blocking.right_size()) {}

  std::size_t padded_depth() const {
    return blocks * words * (rounding == Rounding::int16 ? 2 : 4);
  }
  float* row(std::size_t index) const {
    return a + index / lanes<float> * lanes<float> * blocks * (words + 2) + index % lanes<float>;
  }
  float* column(std::size_t index) const {
    return b + quad_place(index, blocks * (words + (rounding == Rounding::int8 ? 1 : 0)));
  }
  float* spare_block(std::size_t block) const { return spare + block * code_block * lanes<float>; }

  auto tile() const {
    constexpr DotProducts for_int16 = std::min(most_dots, DotProducts::words);
    return rounding == Rounding::codes  ? tile_for<Rounding::codes>(dots)
           : rounding == Rounding::int8 ? tile_for<Rounding::int8>(dots)
                                        : tile_for<Rounding::int16, for_int16>(dots);
  }

  /// Puts the words of a vector of lines side by side in twos, if the tile multiplies matrices.
  /// Words are `stride` apart, and so many `others` lie between one block and the next.
  void pair_words(float* word, std::size_t stride, std::size_t others) const {
    if (dots != DotProducts::matrices || rounding == Rounding::int16) {
      return;
    }
    for (std::size_t block = 0; block < blocks; ++block, word += others * stride) {
      for (std::size_t pair = 0; pair < block_words / 2; ++pair, word += 2 * stride) {
        Quads both[2] = {load_quads(word), load_quads(word + stride)};
        transpose_pairs(both[0], both[1]);
        std::memcpy(word, &both[0], vector_bytes);
        std::memcpy(word + stride, &both[1], vector_bytes);
      }
    }
  }

  /// Copies up to a vector's worth of columns of `factor` to `spare`, and pads them with zeros.
  template <class B>
  void gather(Factor<B> factor, std::size_t depth, std::size_t count) const {
    pack_panels<float, B, lanes<float>>(factor, depth, std::min(count, lanes<float>), spare);
    std::memset(spare + depth * lanes<float>, 0, (padded_depth() - depth) * vector_bytes);
  }
};

inline void round_left(const MixedProduct& mixed, Range rows, Range depth, RoundedFactors& to) {
  // A sum that runs down the rows of q8 or q4 meets a scale in each, so those go into a.
  const bool scaled = mixed.has_codes() && !mixed.product.b.transposed;
  float scales[IntegerBlocking::most_depth];
  for (std::size_t index = 0; scaled && index < depth.size(); ++index) {
    scales[index] = row_scale(CodeReader(mixed.codes()).row(depth.begin + index));
  }
  for (std::size_t row = 0; row < rows.size(); row += lanes<float>) {
    const Factor<float> a = mixed.product.a.from(rows.begin + row, depth.begin);
    to.gather<float>({a.data, a.stride, !a.transposed}, depth.size(), rows.size() - row);
    float* const into = to.row(row);
    if (to.rounding == Rounding::int16) {
      store(into + (1 + to.words) * lanes<float>,
            Vec<float>(
                round_to_int16(to.spare, to.padded_depth(), into + lanes<float>, lanes<float>)));
      continue;
    }
    for (std::size_t index = 0; scaled && index < depth.size(); ++index) {
      store(to.spare + index * lanes<float>, line_at(to.spare, index) * scales[index]);
    }
    for (std::size_t block = 0; block < to.blocks; ++block) {
      float* const words = into + block * (block_words + 2) * lanes<float>;
      if (mixed.has_codes()) {
        round_for_codes(to.spare_block(block), words);
      } else {
        round_to_int8<true>(to.spare_block(block), words, to.dots);
      }
    }
    to.pair_words(into + lanes<float>, lanes<float>, 2);
  }
}

inline void round_right(const MixedProduct& mixed, Range depth, Range columns, RoundedFactors& to) {
  const Product<float>& product = mixed.product;
  if (mixed.has_codes()) {
    const CodeReader reader(mixed.codes());
    const std::size_t first = depth.begin / code_block;
    (product.b.transposed ? pack_along_rows : pack_down_rows)(
        reader, columns.begin, {first, first + to.blocks}, to.b,
        reinterpret_cast<std::uint8_t*>(to.spare));
    for (std::size_t column = 0; column < IntegerBlocking::columns; ++column) {
      to.scales[column] = product.b.transposed
                              ? product.scale * row_scale(reader.row(columns.begin + column))
                              : product.scale;
    }
    for (std::size_t column = 0; column < IntegerBlocking::columns; column += lanes<float>) {
      to.pair_words(to.column(column), quad_panel, 0);
    }
    return;
  }
  for (std::size_t column = 0; column < round_up(columns.size(), quad_panel);
       column += lanes<float>) {
    const std::size_t first = columns.begin + std::min(column, columns.size() - 1);
    if (mixed.packing.packed()) {
      to.gather(mixed.halves().from(depth.begin, first), depth.size(), columns.end - first);
    } else {
      to.gather(product.b.from(depth.begin, first), depth.size(), columns.end - first);
    }
    Vec<float> scale = 1;
    if (to.rounding == Rounding::int16) {
      scale.raw = round_to_int16(to.spare, to.padded_depth(), to.column(column), quad_panel);
    } else {
      for (std::size_t block = 0; block < to.blocks; ++block) {
        round_to_int8<false>(to.spare_block(block),
                             to.column(column) + block * (block_words + 1) * quad_panel, to.dots);
      }
      to.pair_words(to.column(column), quad_panel, 1);
    }
    store(to.scales + column, scale * product.scale);
  }
}

/// Adds a chunk's part to some rows and columns of c, and walks `ahead` over so many `bytes`.
inline void multiply_rounded(const Product<float>& product, const RoundedFactors& factors,
                             Range rows, Block block, Lookahead ahead, std::size_t bytes) {
  const auto tile = factors.tile();
  const std::size_t steps = ceil_div(bytes / 128, ceil_div(block.columns.size(), quad_panel) *
                                                      ceil_div(rows.size(), integer_strip));
  const bool biased = block.depth.begin == 0 && product.bias != nullptr;
  TileResult to{.accumulate = product.accumulate || block.depth.begin != 0};
  for (std::size_t top = 0; top < rows.size(); top += integer_strip) {
    to.rows = std::min(integer_strip, rows.size() - top);
    for (std::size_t column = 0; column < block.columns.size(); column += quad_panel) {
      const std::size_t first = block.columns.begin + column;
      to.c = product.c.from(rows.begin + top, first);
      to.columns = std::min(quad_panel, block.columns.end - first);
      to.scales = factors.scales + column;
      to.bias = biased ? product.bias + first : nullptr;
      for (std::size_t row = 0; row < to.rows; ++row) {
        for (std::size_t line = 0; line < to.columns; line += 16) {
          __builtin_prefetch(to.c.row(row) + line, 1);
        }
      }
      for (std::size_t step = 0; step < steps; ++step) {
        ahead.step();
      }
      tile(factors.row(top), factors.column(column), factors.blocks, factors.words, to);
    }
  }
}

/// `columns` starts at a multiple of `code_block`.
inline void multiply_integers(const MixedProduct& shared, Range rows, Range columns,
                              DotProducts dots, float* scratch) {
  const MixedProduct mixed = shared;
  const Product<float>& product = mixed.product;
  if (product.k == 0) {
    start_from_bias(product.part(rows, columns));
    return;
  }
  const IntegerBlocking blocking(mixed, rows.size());
  const std::size_t height = Blocking<float>::even_step(rows.size(), blocking.rows, 16);
  for (Range band{0, rows.begin}; band.end < rows.end;) {
    band = {band.end, std::min(band.end + height, rows.end)};
    for (Range depth; depth.end < product.k;) {
      depth = {depth.end, std::min(depth.end + blocking.depth, product.k)};
      RoundedFactors factors(mixed, blocking, depth.size(), dots, scratch);
      round_left(mixed, band, depth, factors);
      for (Range block{0, columns.begin}; block.end < columns.end;) {
        block = {block.end, std::min(block.end + IntegerBlocking::columns, columns.end)};
        round_right(mixed, depth, block, factors);
        const Range next{block.end, std::min(block.end + IntegerBlocking::columns, columns.end)};
        const Lookahead ahead = mixed.has_codes()        ? Lookahead()
                                : mixed.packing.packed() ? lookahead(mixed.halves(), depth, next)
                                                         : lookahead(product.b, depth, next);
        multiply_rounded(product, factors, band, {depth, block}, ahead,
                         depth.size() * next.size() * sizeof(float));
      }
    }
  }
}
