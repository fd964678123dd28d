// How the bytes of q8 and q4 enter an integer product.

inline constexpr std::size_t quad_panel = panel_width<float>;

LOCKSTEP_DETAIL_INLINE Quads load_quads(const void* from) {
  Quads quads;
  std::memcpy(&quads, from, sizeof quads);
  return quads;
}

/// Stored weights, which have 128 added, as this instruction set multiplies them.
LOCKSTEP_DETAIL_INLINE Quads as_multiplied(Quads stored) {
  return keeps_offset ? stored : stored ^ __builtin_bit_cast(std::int32_t, 0x80808080U);
}

LOCKSTEP_DETAIL_INLINE Floats as_floats(Quads sums) {
  return __builtin_convertvector(sums, Floats);
}

/// Adds the two int16 of each lane to their like, modulo 2^16.
LOCKSTEP_DETAIL_INLINE Quads add_halves(Quads a, Quads b) {
  using Halves = VectorOf<std::uint16_t, 2 * lanes<float>>::Type;
  return __builtin_bit_cast(Quads, __builtin_bit_cast(Halves, a) + __builtin_bit_cast(Halves, b));
}

/// Where a vector of columns starts in a packed block of b, which is panels that each have
/// `quad_panel` columns of so many `words`. The words are only moved as floats.
LOCKSTEP_DETAIL_INLINE std::size_t quad_place(std::size_t column, std::size_t words) {
  return column / quad_panel * quad_panel * words + column % quad_panel;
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
    float* into = to + quad_place(column, blocks.size() * block_words);
    for (std::size_t byte = 0; byte < bytes; byte += vector_bytes) {
      Vec<float> square[lanes<float>];
#pragma GCC unroll 16
      for (std::size_t line = 0; line < lanes<float>; ++line) {
        square[line] = from_bits<float>(as_multiplied(load_quads(from[line] + byte)));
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
  for (std::size_t quad = 0; quad < blocks.size() * block_words; ++quad) {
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
      store(to + quad_place(column, blocks.size() * block_words) + quad * quad_panel,
            from_bits<float>(as_multiplied(__builtin_bit_cast(Quads, quads))));
    }
  }
}

/// Rounds one row of a into `to`, with the blocks of the row as the lanes.
inline void round_row(const float* row, std::size_t count, CodedBlock* to) {
  constexpr std::size_t span = code_block * lanes<float>;
  for (std::size_t first = 0; first < count; first += span) {
    float values[span] = {};
    float lines[span];
    float words[(2 + block_words) * lanes<float>];
    std::memcpy(values, row + first, std::min(span, count - first) * sizeof(float));
    pack_panels<float, float, lanes<float>>({values, code_block, true}, code_block, lanes<float>,
                                            lines);
    round_for_codes(lines, words);
    for (std::size_t lane = 0; lane < lanes<float> && first + lane * code_block < count;
         ++lane, ++to) {
      for (std::size_t word = 0; word < block_words; ++word) {
        std::memcpy(to->codes + 4 * word, words + (1 + word) * lanes<float> + lane, 4);
      }
      std::memcpy(&to->offset, words + lane, 4);
      to->scale = words[(1 + block_words) * lanes<float> + lane];
    }
  }
}

/// Lane i of the result is the sum of the lanes of `rows[i]`.
template <std::size_t Run = lanes<float> / 2>
LOCKSTEP_DETAIL_INLINE Quads sums_of_lanes(Quads (&rows)[lanes<float>]) {
  if constexpr (Run == 0) {
    return rows[0];
  } else {
#pragma GCC unroll 8
    for (std::size_t row = 0; row < Run; ++row) {
      const Vec<float> upper = from_bits<float>(rows[row]);
      const Vec<float> lower = from_bits<float>(rows[row + Run]);
      rows[row] = __builtin_bit_cast(Quads, interleave<Run, false>(upper, lower).raw) +
                  __builtin_bit_cast(Quads, interleave<Run, true>(upper, lower).raw);
    }
    return sums_of_lanes<Run / 2>(rows);
  }
}

/// Some columns of a transposed product of one row, as in decoding. Each weight is used once, so it
/// is read where it lies, and the speed is that of memory. The bits are those of `integer_tile`.
inline void multiply_coded_row(const MixedProduct& mixed, Range columns, float* scratch) {
  const Product<float> product = mixed.product;
  const CodeReader reader(mixed.codes());
  const std::size_t blocks = ceil_div(product.k, code_block);
  const std::size_t chunk = IntegerBlocking(mixed, 1).depth / code_block;
  auto* const spare = reinterpret_cast<std::uint8_t*>(scratch);
  auto* const coded = reinterpret_cast<CodedBlock*>(spare + lanes<float> * blocks * code_block);
  round_row(product.a.data, product.k, coded);
  const std::size_t ahead_step = lanes<float> * (reader.expands ? code_block / 2 : code_block);
  for (Place<float> at(columns); at; ++at) {
    const std::uint8_t* b[lanes<float>];
    float scales[lanes<float>];
    for (std::size_t row = 0; row < lanes<float>; ++row) {
      b[row] = reader.codes(at.index + row, {0, blocks}, spare + row * blocks * code_block);
      scales[row] = product.scale * row_scale(reader.row(at.index + row));
    }
    const bool fetches = at.index + 2 * lanes<float> < reader.rows;
    const std::uint8_t* ahead = reader.row(fetches ? at.index + lanes<float> : 0);
    for (std::size_t first = 0; first < blocks; first += chunk) {
      Vec<float> total = 0;
      for (std::size_t block = first; block < std::min(first + chunk, blocks); ++block) {
        for (std::size_t line = 0; fetches && line < ahead_step; line += 64, ahead += 64) {
          __builtin_prefetch(ahead);
        }
        const CodedBlock& a = coded[block];
        Quads sums[lanes<float>] = {};
#pragma GCC unroll 16
        for (std::size_t row = 0; row < lanes<float>; ++row) {
#pragma GCC unroll 4
          for (std::size_t byte = 0; byte < code_block; byte += vector_bytes) {
            const Quads weights = as_multiplied(load_quads(b[row] + block * code_block + byte));
            sums[row] = add_widened(sums[row], byte_products(weights, load_quads(a.codes + byte)));
          }
        }
        const Quads exact = sums_of_lanes(sums) + (keeps_offset ? a.offset : 0);
        total = fma(Vec<float>(as_floats(exact)), a.scale, total);
      }
      const bool biased = first == 0 && product.bias != nullptr;
      const Vec<float> term =
          fma(total, load(scales), biased ? at.read(product.bias) : Vec<float>(0));
      at.write(product.c.data,
               product.accumulate || first != 0 ? at.read(product.c.data) + term : term);
    }
  }
}
