// One thread's product of coded activations and weights of q8 or q4. An element of the result is an
// exact integer sum over each block of 64, and a chain of fused multiply-adds that scales and adds
// those. A lane holds four consecutive bytes of the sum's depth.

inline constexpr std::size_t quad_panel = panel_width<float>;
inline constexpr std::size_t block_quads = code_block / 4;

LOCKSTEP_DETAIL_INLINE Quads load_quads(const void* from) {
  Quads quads;
  std::memcpy(&quads, from, sizeof quads);
  return quads;
}

LOCKSTEP_DETAIL_INLINE Floats as_floats(Quads sums) {
  return __builtin_convertvector(sums, Floats);
}

/// Where a vector of columns starts in a packed block of b, which is panels that each have
/// `quad_panel` columns and all of `blocks`. The lanes are only moved as floats.
LOCKSTEP_DETAIL_INLINE std::size_t quad_place(std::size_t column, Range blocks) {
  return column / quad_panel * quad_panel * blocks.size() * block_quads + column % quad_panel;
}

/// Packs `blocks` of the 64 stored rows from `first` on.
[[gnu::noinline]] inline void pack_along_rows(const CodeReader reader, std::size_t first,
                                              Range blocks, float* to, std::uint8_t* spare) {
  const std::size_t bytes = blocks.size() * code_block;
  for (std::size_t column = 0; column < code_block; column += lanes<float>) {
    const std::uint8_t* from[lanes<float>];
    for (std::size_t line = 0; line < lanes<float>; ++line) {
      from[line] = reader.codes(first + column + line, blocks, spare + line * bytes);
    }
    float* into = to + quad_place(column, blocks);
    for (std::size_t byte = 0; byte < bytes; byte += vector_bytes) {
      Vec<float> square[lanes<float>];
#pragma GCC unroll 16
      for (std::size_t line = 0; line < lanes<float>; ++line) {
        square[line] = from_bits<float>(load_quads(from[line] + byte));
      }
      transpose(square);
#pragma GCC unroll 16
      for (std::size_t line = 0; line < lanes<float>; ++line, into += quad_panel) {
        store(into, square[line]);
      }
    }
  }
}

/// Packs the stored rows `blocks`, of the 64 stored columns from `first` on.
[[gnu::noinline]] inline void pack_down_rows(const CodeReader reader, std::size_t first,
                                             Range blocks, float* to, std::uint8_t* spare) {
  constexpr std::size_t rows_ahead = 24;
  const Range across{first / code_block, first / code_block + 1};
  const std::size_t start = reader.first_code + (reader.expands ? first / 2 : first);
  for (std::size_t quad = 0; quad < blocks.size() * block_quads; ++quad) {
    const std::uint8_t* from[4];
#pragma GCC unroll 4
    for (std::size_t line = 0; line < 4; ++line) {
      const std::size_t row = blocks.begin * code_block + 4 * quad + line;
      __builtin_prefetch(reader.row(row + rows_ahead) + start);
      __builtin_prefetch(reader.row(row + rows_ahead) + (reader.expands ? 4 : start + 63));
      from[line] = reader.codes(row, across, spare + line * code_block);
    }
    for (std::size_t column = 0; column < code_block; column += lanes<float>) {
      Words quads{};
#pragma GCC unroll 4
      for (unsigned line = 0; line < 4; ++line) {
        quads |= __builtin_bit_cast(Words, load_bytes(from[line] + column)) << (8 * line);
      }
      std::memcpy(to + quad_place(column, blocks) + quad * quad_panel, &quads, sizeof quads);
    }
  }
}

/// The sums of a strip of a and a panel of b, over `count` blocks.
[[gnu::noinline]] inline void integer_tile(const CodedBlock* a, const float* b, std::size_t count,
                                           Floats (&totals)[code_strip][tile_vectors]) {
  for (; count != 0; --count, a += code_strip) {
    Quads sums[code_strip][tile_vectors];
#pragma GCC unroll 4
    for (std::size_t row = 0; row < code_strip; ++row) {
#pragma GCC unroll 4
      for (std::size_t vector = 0; vector < tile_vectors; ++vector) {
        sums[row][vector] = Quads{} + (keeps_offset ? a[row].offset : 0);
      }
    }
#pragma GCC unroll 1
    for (std::size_t byte = 0; byte < code_block; byte += 4, b += quad_panel) {
#pragma GCC unroll 4
      for (std::size_t row = 0; row < code_strip; ++row) {
        std::int32_t quad = 0;
        std::memcpy(&quad, a[row].codes + byte, sizeof quad);
#pragma GCC unroll 4
        for (std::size_t vector = 0; vector < tile_vectors; ++vector) {
          sums[row][vector] = add_products(sums[row][vector], load_quads(b + vector * lanes<float>),
                                           Quads{} + quad);
        }
      }
    }
#pragma GCC unroll 4
    for (std::size_t row = 0; row < code_strip; ++row) {
      const Vec<float> scale = a[row].scale;
#pragma GCC unroll 4
      for (std::size_t vector = 0; vector < tile_vectors; ++vector) {
        totals[row][vector] = fuse(as_floats(sums[row][vector]), scale.raw, totals[row][vector]);
      }
    }
  }
}

/// Makes `strips` of the 64 columns of c from `first` on. `coded` is a, by strip, block and row.
inline void multiply_coded(const PackedProduct& shared, const CodedBlock* coded, Range strips,
                           std::size_t first, float* scratch) {
  const PackedProduct product = shared;
  const CodeReader reader(product.b);
  const std::size_t all = product.blocks();
  const std::size_t step = Blocking<float>::even_step(all, most_code_blocks, 1);
  const std::size_t columns = std::min(code_block, product.n() - first);
  auto* const spare = reinterpret_cast<std::uint8_t*>(scratch) + step * code_block * code_block;
  float scales[code_block];
  for (Range blocks; blocks.end < all;) {
    blocks = {blocks.end, std::min(blocks.end + step, all)};
    (product.transposed ? pack_along_rows : pack_down_rows)(reader, first, blocks, scratch, spare);
    for (std::size_t column = 0; blocks.begin == 0 && column < code_block; ++column) {
      scales[column] = product.transposed ? product.scale * row_scale(reader.row(first + column))
                                          : product.scale;
    }
    const float* const bias = blocks.begin == 0 ? product.bias : nullptr;
    const bool accumulate = product.accumulate || blocks.begin != 0;
    for (std::size_t panel = 0; panel < columns; panel += quad_panel) {
      const Range part{panel, std::min(panel + quad_panel, columns)};
      for (std::size_t strip = strips.begin; strip < strips.end; ++strip) {
        const std::size_t top = strip * code_strip;
        const std::size_t rows = std::min(code_strip, product.m - top);
        for (std::size_t row = 0; row < rows; ++row) {
          for (std::size_t column = part.begin; column < part.end; column += 16) {
            __builtin_prefetch(product.c.row(top + row) + first + column, 1);
          }
        }
        Floats totals[code_strip][tile_vectors] = {};
        integer_tile(coded + (strip * all + blocks.begin) * code_strip,
                     scratch + quad_place(panel, blocks), blocks.size(), totals);
        for (std::size_t row = 0; row < rows; ++row) {
          float* const c = product.c.row(top + row) + first;
          const Floats* total = totals[row];
          for (Place<float> at(part); at; ++at, ++total) {
            const Vec<float> result = fma(Vec<float>(*total), load(scales + at.index),
                                          bias != nullptr ? at.read(bias + first) : Vec<float>(0));
            at.write(c, accumulate ? at.read(c) + result : result);
          }
        }
      }
    }
  }
}

/// Some columns of a transposed product of one row, as in decoding. Each weight is used once, so it
/// is read where it lies, and the speed is that of memory.
inline void multiply_coded_row(const PackedProduct& shared, const CodedBlock* coded, Range columns,
                               float* scratch) {
  constexpr std::size_t together = 4;
  const PackedProduct product = shared;
  const CodeReader reader(product.b);
  const std::size_t blocks = product.blocks();
  auto* const spare = reinterpret_cast<std::uint8_t*>(scratch);
  const Quads offsets = __builtin_bit_cast(Quads, Words{} + 0x80808080U);
  const std::size_t ahead_step = together * (reader.expands ? code_block / 2 : code_block);
  for (std::size_t first = columns.begin; first < columns.end; first += together) {
    const std::uint8_t* b[together];
    for (std::size_t row = 0; row < together; ++row) {
      b[row] = reader.codes(first + row, {0, blocks}, spare + row * blocks * code_block);
    }
    const bool fetches = first + 3 * together < reader.rows;
    const std::uint8_t* ahead = reader.row(fetches ? first + 2 * together : 0);
    Sum<float> sums[together]{};
    for (std::size_t block = 0; block < blocks; ++block) {
      for (std::size_t line = 0; fetches && line < ahead_step; line += 64, ahead += 64) {
        __builtin_prefetch(ahead);
      }
      const CodedBlock& a = coded[block * code_strip];
#pragma GCC unroll 4
      for (std::size_t byte = 0; byte < code_block; byte += vector_bytes) {
        const Quads left = load_quads(a.codes + byte);
        const Quads start = keeps_offset ? -add_products(Quads{}, offsets, left) : Quads{};
#pragma GCC unroll 4
        for (std::size_t row = 0; row < together; ++row) {
          const Quads right = load_quads(b[row] + block * code_block + byte);
          sums[row].add(Vec<float>(as_floats(add_products(start, right, left))), a.scale);
        }
      }
    }
    float terms[together];
#pragma GCC unroll 4
    for (std::size_t row = 0; row < together; ++row) {
      terms[row] = sums[row].total();
    }
    for (std::size_t at = first; at < std::min(first + together, columns.end); ++at) {
      const float result =
          unfused(terms[at - first] * (product.scale * row_scale(reader.row(at)))) +
          (product.bias != nullptr ? product.bias[at] : 0);
      product.c.data[at] = product.accumulate ? product.c.data[at] + result : result;
    }
  }
}
