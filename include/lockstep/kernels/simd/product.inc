// One thread's matrix product. The right factor is cut into blocks that fit the second-level cache.
// Each is packed, then met by every strip of the left factor, while the next is fetched from
// memory.

/// Sets c to the part of the result that does not come from a and b.
template <class T, class B>
[[gnu::noinline]] void start_from_bias(const Product<T, B>& product) {
  for (std::size_t row = 0; row < product.m; ++row) {
    T* const c = product.c.row(row);
    for (Place<T> at(product.n); at; ++at) {
      const Vec<T> bias = product.bias != nullptr ? at.read(product.bias) : Vec<T>(0);
      at.write(c, product.accumulate ? at.read(c) + bias : bias);
    }
  }
}

/// A block of b: some of its rows, which are the depth of the sum, and some of its columns.
struct Block {
  Range depth;
  Range columns;
};

template <class T>
Lookahead lookahead(Factor<T> factor, Range rows, Range columns) {
  if (rows.empty() || columns.empty()) {
    return {};
  }
  const Strided<const T> stored{factor.from(rows.begin, columns.begin).data, factor.stride};
  return factor.transposed ? Lookahead(stored, columns.size(), rows.size())
                           : Lookahead(stored, rows.size(), columns.size());
}

/// Adds one row's `sums` over a block to c, as a tile does.
template <class T, class B>
[[gnu::noinline]] void finish_row(const Product<T, B>& product, Block block, const T* sums) {
  const bool first = block.depth.begin == 0;
  T* const c = product.c.data;
  for (Place<T> at(block.columns); at; ++at) {
    const Vec<T> bias = first && product.bias != nullptr ? at.read(product.bias) : Vec<T>(0);
    const Vec<T> result = fma(load(sums + (at.index - block.columns.begin)), product.scale, bias);
    at.write(c, product.accumulate || !first ? at.read(c) + result : result);
  }
}

/// For a transposed b, whose squares are turned in registers. Each sum is one long chain, so two
/// vectors of columns go side by side.
template <class T, class B>
void multiply_row_by_squares(const Product<T, B>& product, Block block, Lookahead& ahead) {
  constexpr std::size_t together = 2;
  const T* const a = product.a.data;
  const Strided<const B> b{product.b.from(0, block.columns.begin).data, product.b.stride};
  const std::size_t columns = block.columns.size();
  Vec<T> sums[together]{T{0}, T{0}};
  std::size_t row = block.depth.begin;
  for (; row + square_depth<B> <= block.depth.end; row += square_depth<B>) {
#pragma GCC unroll 2
    for (std::size_t vector = 0; vector < together; ++vector) {
      for (std::size_t bytes = 0; bytes < lanes<T> * vector_bytes; bytes += 128) {
        ahead.step();
      }
      if (const std::size_t column = vector * lanes<T>; column < columns) {
        Vec<T> square[lanes<T>];
        read_square(b.from(column, row), columns - column, square);
#pragma GCC unroll 32
        for (std::size_t step = 0; step < square_depth<B>; ++step) {
          sums[vector] = fma(row_of_square<B>(square, step), a[row + step], sums[vector]);
        }
      }
    }
  }
  T totals[together * lanes<T>];
  store(totals, sums[0]);
  store(totals + lanes<T>, sums[1]);
  for (; row < block.depth.end; ++row) {
    for (std::size_t column = 0; column < columns; ++column) {
      const Vec<T> value = read_factor(Place<T>(1), b.row(column) + row);
      totals[column] = fma(value, a[row], Vec<T>(totals[column])).raw[0];
    }
  }
  finish_row(product, block, totals);
}

/// The most columns that `multiply_row_by_rows` takes.
inline constexpr std::size_t row_columns = 4096;

/// Four rows of b are read side by side; past the last, it is read again to no effect.
template <class T, class B>
void multiply_row_by_rows(const Product<T, B>& product, Block block) {
  constexpr std::size_t together = 4;
  const std::size_t columns = block.columns.size();
  T sums[row_columns];
  std::memset(sums, 0, round_up(columns, lanes<T>) * sizeof(T));
  for (std::size_t first = block.depth.begin; first < block.depth.end; first += together) {
    const std::size_t rows = std::min(together, block.depth.end - first);
    const B* b[together];
    T terms[together];
    for (std::size_t row = 0; row < together; ++row) {
      const std::size_t own = first + std::min(row, rows - 1);
      b[row] = product.b.from(own, block.columns.begin).data;
      terms[row] = product.a.data[own];
    }
    for (Place<T> at(columns); at; ++at) {
      Vec<T> total = load(sums + at.index);
#pragma GCC unroll 4
      for (std::size_t row = 0; row < together; ++row) {
        total = row < rows ? fma(read_factor(at, b[row]), terms[row], total) : total;
      }
      store(sums + at.index, total);
    }
  }
  finish_row(product, block, sums);
}

/// With one row, as in decoding, each element of b is used once, so packing it would not pay. The
/// sums are those of a tile, so a row has the same bits alone as among others.
template <class T, class B>
void multiply_row(const Product<T, B>& shared) {
  if (shared.k == 0) {
    start_from_bias(shared);
    return;
  }
  const Product<T, B> product = shared;
  const std::size_t depth = Blocking<T>(1, product.n, product.k).depth;
  const std::size_t width = product.b.transposed ? 2 * lanes<T> : row_columns;
  for (std::size_t column = 0; column < product.n; column += width) {
    const Range columns{column, std::min(column + width, product.n)};
    Lookahead ahead = lookahead(product.b, {0, product.k},
                                {columns.end, std::min(columns.end + width, product.n)});
    for (std::size_t row = 0; row < product.k; row += depth) {
      const Block block{{row, std::min(row + depth, product.k)}, columns};
      if (product.b.transposed) {
        multiply_row_by_squares(product, block, ahead);
      } else {
        multiply_row_by_rows(product, block);
      }
    }
  }
}

/// A strip that meets only one panel is read where it lies.
template <class T, class B>
bool packs_strips(const Product<T, B>& product) {
  return product.a.transposed && product.n > panel_width<T>;
}

/// Adds what `block` contributes to c, and fetches `next` meanwhile.
template <class T, class B>
void multiply_block(const Product<T, B>& product, Block block, Block next, T* panels,
                    const T* strips) {
  const std::size_t depth = block.depth.size();
  const bool first = block.depth.begin == 0;
  Lookahead ahead = lookahead(product.b, next.depth, next.columns);
  Strip<T> strip{
      .columns = block.columns.size(),
      .depth = depth,
      .b = pack_panels(product.b.from(block.depth.begin, block.columns.begin), depth,
                       block.columns.size(), panels),
      .accumulate = product.accumulate || !first,
      .bias = first && product.bias != nullptr ? product.bias + block.columns.begin : nullptr,
      .scale = product.scale,
      .ahead = &ahead};
  for (std::size_t row = 0; row < product.m; row += tile_rows) {
    strip.rows = std::min(tile_rows, product.m - row);
    strip.a = packs_strips(product) ? packed_strip(strips, row, depth)
                                    : product.a.from(row, block.depth.begin);
    strip.c = product.c.from(row, block.columns.begin);
    multiply_strip(strip);
  }
}

template <class T, class B>
void multiply_band(const Product<T, B>& product, const Blocking<T>& blocking, T* scratch) {
  T* const strips = scratch + blocking.depth * blocking.columns;
  const std::size_t down = ceil_div(product.k, blocking.depth);
  const std::size_t across = ceil_div(product.n, blocking.columns);
  // Going across b revisits all of c, and going down it all of a. The smaller stays in the cache.
  const bool go_across = product.a.transposed || product.n <= product.k;
  Block block{};
  for (std::size_t index = 0; index <= down * across; ++index) {
    Block next{};
    if (index < down * across) {
      const std::size_t row = (go_across ? index / across : index % down) * blocking.depth;
      const std::size_t column = (go_across ? index % across : index / down) * blocking.columns;
      next = {{row, std::min(row + blocking.depth, product.k)},
              {column, std::min(column + blocking.columns, product.n)}};
    }
    if (index != 0) {
      if (packs_strips(product) && block.columns.begin == 0) {
        pack_strips(product.a.from(0, block.depth.begin), product.m, block.depth.size(), strips);
      }
      multiply_block(product, block, next, scratch, strips);
    }
    block = next;
  }
}

template <class T, class B>
void multiply(const Product<T, B>& product, T* scratch) {
  if (product.k == 0) {
    start_from_bias(product);
    return;
  }
  const Blocking<T> blocking(product.m, product.n, product.k, block_bytes);
  const std::size_t band = product.a.transposed ? blocking.rows : product.m;
  for (std::size_t row = 0; row < product.m; row += band) {
    multiply_band(product.part({row, std::min(row + band, product.m)}, {0, product.n}), blocking,
                  scratch);
  }
}

// The same with b in bfloat16. As templates, they cost nothing to a program that has no such b.
template <class B>
void multiply_bf16(const Product<float, B>& product, float* scratch) {
  multiply(product, scratch);
}

template <class B>
void multiply_bf16_row(const Product<float, B>& product) {
  multiply_row(product);
}
