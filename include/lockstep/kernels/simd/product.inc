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

/// With one row, as in decoding, each element of b is used once, so packing it would not pay.
/// Four stored rows of b are read side by side; past the last, it is read again to no effect.
template <class T, class B>
void multiply_row(const Product<T, B>& shared) {
  constexpr std::size_t together = 4;
  start_from_bias(shared);
  const Product<T, B> product = shared;
  const T* const a = product.a.data;
  T* const c = product.c.data;
  const std::size_t stored = product.b.transposed ? product.n : product.k;
  for (std::size_t first = 0; first < stored; first += together) {
    const std::size_t rows = std::min(together, stored - first);
    const B* b[together];
    for (std::size_t row = 0; row < together; ++row) {
      b[row] = product.b.data + (first + std::min(row, rows - 1)) * product.b.stride;
    }
    T terms[together]{};
    if (product.b.transposed) {
      Sum<T> sums[together]{};
      for (Place<T> at(product.k); at; ++at) {
        const Vec<T> left = at.read(a);
#pragma GCC unroll 4
        for (std::size_t row = 0; row < together; ++row) {
          sums[row].add(left, read_factor(at, b[row]));
        }
      }
#pragma GCC unroll 4
      for (std::size_t row = 0; row < together; ++row) {
        terms[row] = sums[row].total();
      }
      for (std::size_t row = 0; row < rows; ++row) {
        c[first + row] += unfused(product.scale * terms[row]);
      }
      continue;
    }
    for (std::size_t row = 0; row < rows; ++row) {
      terms[row] = product.scale * a[first + row];
    }
    for (Place<T> at(product.n); at; ++at) {
      Vec<T> total = at.read(c);
#pragma GCC unroll 4
      for (std::size_t row = 0; row < together; ++row) {
        total = row < rows ? fma(read_factor(at, b[row]), terms[row], total) : total;
      }
      at.write(c, total);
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
