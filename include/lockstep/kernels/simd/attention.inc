// Attention, for one head and one block of queries at a time:
//
//   forward    P = softmax(scale Q K')     O = P V
//   backward   dP = dO V'                  dS = P (dP - rowsum(dO O))
//              dQ = scale dS K             dK += scale dS' Q              dV += P' dO
//
// Only a block's rows of P ever exist, so memory is linear in the context. Backward makes them
// again from each row's log-sum-exp. Each strip of a product covers only the keys that its queries
// can see. What it skips would add zeros, so how much is skipped changes no bit.

/// A block of queries of one head, and some of the keys. Keys are counted from the first of those.
template <class T>
struct QueryBlock {
  const AttentionShape& shape;
  std::size_t sample;
  std::size_t head;
  std::size_t first_query;
  std::size_t rows;
  std::size_t first_key;
  Range visible[AttentionShape::block];  ///< To each row. It may be empty.
  Range reach;                           ///< What any row sees.

  [[gnu::noinline]] QueryBlock(const AttentionShape& whole, std::size_t number, Range keys)
      : shape(whole),
        sample(number / shape.head_blocks() / shape.heads),
        head(number / shape.head_blocks() % shape.heads),
        first_query(number % shape.head_blocks() * AttentionShape::block),
        rows(std::min(AttentionShape::block, shape.queries - first_query)),
        first_key(keys.begin) {
    for (std::size_t row = 0; row < rows; ++row) {
      visible[row] = within(shape.visible(sample, first_query + row), keys);
    }
    reach = hull(0, rows);
  }

  /// The keys that any of `count` rows from `first` on can see.
  Range hull(std::size_t first, std::size_t count) const {
    const std::size_t end = std::min(first + count, rows);
    Range all = visible[end - 1];  // No row sees further than the last.
    for (std::size_t row = first; shape.first_keys != nullptr && row < end; ++row) {
      all.begin = std::min(all.begin, visible[row].begin);
    }
    return all;
  }

  /// The block's first row in [batch, heads, queries].
  std::size_t first_row() const {
    return (sample * shape.heads + head) * shape.queries + first_query;
  }

  template <class Element>
  Strided<Element> part_of(HeadRows<Element> all) const {
    return all.head(sample, head * shape.head_size).from(first_query, 0);
  }

  /// scores[block, keys] = scale * a[block, head_size] b[head_size, keys]
  [[gnu::noinline]] void score(Strided<const T> a, Panels<T> b, T scale, Strided<T> scores) const {
    for (std::size_t row = 0; row < rows; row += tile_rows) {
      const Range keys = hull(row, tile_rows);
      const std::size_t begin = keys.begin - keys.begin % panel_width<T>;
      multiply_strip<T>({.rows = std::min(tile_rows, rows - row),
                         .columns = keys.empty() ? 0 : keys.end - begin,
                         .depth = shape.head_size,
                         .a = {a.row(row), a.stride},
                         .b = panels_from(b, 0, begin),
                         .c = scores.from(row, begin),
                         .scale = scale});
    }
  }

  /// c[block, head_size] = scale * weights[block, keys] b[keys, head_size], or +=
  [[gnu::noinline]] void mix(Strided<T> weights, Panels<T> b, T scale, Strided<T> c,
                             bool accumulate) const {
    for (std::size_t row = 0; row < rows; row += tile_rows) {
      const Range keys = hull(row, tile_rows);
      multiply_strip<T>({.rows = std::min(tile_rows, rows - row),
                         .columns = shape.head_size,
                         .depth = keys.size(),
                         .a = {weights.row(row) + keys.begin, weights.stride},
                         .b = panels_from(b, keys.begin, 0),
                         .c = c.from(row, 0),
                         .accumulate = accumulate,
                         .scale = scale});
    }
  }

  /// c[keys, head_size] += scale * weights'[keys, block] b[block, head_size]
  [[gnu::noinline]] void spread(Strided<T> weights, Strided<const T> b, T* space, T scale,
                                Strided<T> c) const {
    const Panels<T> panels = pack_panels<T>({b.data, b.stride}, rows, shape.head_size, space);
    std::size_t first = 0;
    for (std::size_t key = reach.begin; key < reach.end; key += tile_rows) {
      while (visible[first].end <= key) {
        ++first;
      }
      multiply_strip<T>({.rows = std::min(tile_rows, reach.end - key),
                         .columns = shape.head_size,
                         .depth = rows - first,
                         .a = {weights.row(first) + key, weights.stride, true},
                         .b = panels_from(panels, first, 0),
                         .c = c.from(key, 0),
                         .accumulate = true,
                         .scale = scale});
    }
  }

  [[gnu::noinline]] void add_mask(const ScoreMask<T>& mask, Strided<T> scores) const {
    for (std::size_t row = 0; mask.data != nullptr && row < rows; ++row) {
      const T* const terms = mask.data + sample * mask.sample_stride + head * mask.head_stride +
                             (first_query + row) * mask.query_stride + first_key +
                             visible[row].begin;
      T* const to = scores.row(row) + visible[row].begin;
      combine<T>(Arithmetic::add, visible[row].size(), {to}, {terms}, to);
    }
  }

  [[gnu::noinline]] void apply_dropout(Strided<T> weights) const {
    for (std::size_t row = 0; shape.dropout.probability > 0 && row < rows; ++row) {
      const std::size_t element = (first_row() + row) * shape.keys + first_key + visible[row].begin;
      T* const seen = weights.row(row) + visible[row].begin;
      drop(shape.dropout.from(element), visible[row].size(), seen, seen);
    }
  }

  /// Zeroes the weights of hidden keys, as far as a strip of `mix` or `spread` reads them.
  [[gnu::noinline]] void hide_keys(Strided<T> weights) const {
    for (std::size_t row = 0; row < rows; ++row) {
      const Range seen = visible[row];
      if (seen.begin > reach.begin) {
        fill<T>(weights.row(row) + reach.begin, seen.begin - reach.begin, 0);
      }
      std::memset(weights.row(row) + seen.end, 0, tile_rows * sizeof(T));
    }
  }
};

template <class T>
void attend_block(const AttentionForward<T>& attention, const QueryBlock<T>& block, Panels<T> keys,
                  Panels<T> values, Strided<T> scores) {
  const Strided<T> output = block.part_of(attention.output);
  T tops[AttentionShape::block];
  T totals[AttentionShape::block];
  block.score(block.part_of(attention.input.q), keys, static_cast<T>(attention.shape.scale),
              scores);
  block.add_mask(attention.mask, scores);
  // Rows are short, so separate loops let the processor work on several at once.
  for (std::size_t row = 0; row < block.rows; ++row) {
    const T top = row_max(block.visible[row].size(), scores.row(row) + block.visible[row].begin);
    tops[row] = top == -infinity<T> ? 0 : top;
  }
  for (std::size_t row = 0; row < block.rows; ++row) {
    T* const seen = scores.row(row) + block.visible[row].begin;
    const T total = sum_exponentials(block.visible[row].size(), seen, tops[row], seen);
    totals[row] = total == 0 ? 1 : total;  // Only if the mask hides every key.
  }
  block.apply_dropout(scores);
  block.hide_keys(scores);
  block.mix(scores, values, 1, output, false);
  for (std::size_t row = 0; row < block.rows; ++row) {
    scale_in_place(attention.shape.head_size, 1 / totals[row], output.row(row));
  }
  if (attention.log_totals != nullptr) {
    apply(FunctionTag<Function::log>{}, 0, block.rows, totals, totals);
    combine<T>(Arithmetic::add, block.rows, {tops}, {totals},
               attention.log_totals + block.first_row());
  }
}

template <class T>
void attend(const AttentionForward<T>& attention, Range blocks, T* scratch) {
  const AttentionShape& shape = attention.shape;
  const AttentionSpace space(shape, shape.keys);
  Panels<T> keys;
  Panels<T> values;
  for (std::size_t number = blocks.begin; number < blocks.end; ++number) {
    const QueryBlock<T> block(shape, number, {0, shape.keys});
    if (number == blocks.begin || number % shape.group_blocks() == 0) {
      const std::size_t column = number / shape.group_blocks() % shape.key_heads * shape.head_size;
      const Strided<const T> k = attention.input.k.head(block.sample, column);
      const Strided<const T> v = attention.input.v.head(block.sample, column);
      T* const packed = scratch + space.scores;
      keys = pack_panels<T>({k.data, k.stride, true}, shape.head_size, shape.keys, packed);
      values = pack_panels<T>({v.data, v.stride}, shape.keys, shape.head_size,
                              packed + space.packed_transpose);
    }
    attend_block(attention, block, keys, values, {scratch, space.stride});
  }
}

/// Turns a block's scores into P, and its dP into dS.
template <class T>
void find_slopes(const AttentionGradient<T>& attention, const QueryBlock<T>& block,
                 Strided<T> weights, Strided<T> slopes) {
  const Strided<const T> output = block.part_of(attention.output);
  const Strided<const T> output_grad = block.part_of(attention.output_grad);
  T means[AttentionShape::block];
  for (std::size_t row = 0; row < block.rows; ++row) {
    means[row] = dot(attention.shape.head_size, output.row(row), output_grad.row(row));
  }
  block.add_mask(attention.mask, weights);
  block.apply_dropout(slopes);
  for (std::size_t row = 0; row < block.rows; ++row) {
    T* const p = weights.row(row);
    T* const ds = slopes.row(row);
    const T log_total = attention.log_totals[block.first_row() + row];
    const T mean = means[row];
    for (Place<T> at(block.visible[row]); at; ++at) {
      const Vec<T> probability = exp(at.read(p, log_total) - log_total);
      at.write(p, probability);
      at.write(ds, probability * (at.read(ds) - mean));
    }
  }
  block.apply_dropout(weights);
  block.hide_keys(weights);
  block.hide_keys(slopes);
}

template <class T>
[[gnu::noinline]] void clear_rows(Strided<T> matrix, std::size_t rows, std::size_t width) {
  for (std::size_t row = 0; row < rows; ++row) {
    fill<T>(matrix.row(row), width, 0);
  }
}

/// Keys are taken a chunk at a time, so that all that a block needs stays in the cache.
template <class T>
void attend_backward(const AttentionGradient<T>& attention, const AttentionPart& part, T* scratch) {
  const AttentionShape& shape = attention.shape;
  const std::size_t size = shape.head_size;
  const AttentionSpace space = AttentionSpace::of_backward(shape);
  const Strided<T> weights{scratch, space.stride};
  const Strided<T> slopes{scratch + space.scores, space.stride};
  T* const block_space = slopes.data + space.scores;
  T* const packed = block_space + space.queries;
  const auto scale = static_cast<T>(shape.scale);
  const std::size_t sample = part.group / shape.key_heads;
  const std::size_t column = part.group % shape.key_heads * size;
  for (std::size_t first = part.keys.begin; first < part.keys.end; first += AttentionShape::chunk) {
    const std::size_t count = std::min(AttentionShape::chunk, part.keys.end - first);
    const Strided<const T> k = attention.input.k.head(sample, column).from(first, 0);
    const Strided<const T> v = attention.input.v.head(sample, column).from(first, 0);
    const Strided<T> dk = attention.input_grad.k.head(sample, column).from(first, 0);
    const Strided<T> dv = attention.input_grad.v.head(sample, column).from(first, 0);
    const Panels<T> k_transposed = pack_panels<T>({k.data, k.stride, true}, size, count, packed);
    const Panels<T> v_transposed =
        pack_panels<T>({v.data, v.stride, true}, size, count, packed + space.packed_transpose);
    const Panels<T> keys = pack_panels<T>({k.data, k.stride}, part.query_grad ? count : 0, size,
                                          packed + 2 * space.packed_transpose);
    clear_rows(dk, part.key_grad ? count : 0, size);
    clear_rows(dv, part.key_grad ? count : 0, size);

    for (std::size_t index = part.blocks.begin; index < part.blocks.end; ++index) {
      const QueryBlock<T> block(shape, part.group * shape.group_blocks() + index,
                                {first, first + count});
      const Strided<const T> q = block.part_of(attention.input.q);
      const Strided<const T> output_grad = block.part_of(attention.output_grad);
      const Strided<T> dq = block.part_of(attention.input_grad.q);
      if (block.reach.empty()) {
        clear_rows(dq, part.query_grad && first == 0 ? block.rows : 0, size);
        continue;
      }
      block.score(q, k_transposed, scale, weights);
      block.score(output_grad, v_transposed, 1, slopes);
      find_slopes(attention, block, weights, slopes);
      if (part.query_grad) {
        block.mix(slopes, keys, scale, dq, first != 0);
      }
      if (part.key_grad) {
        block.spread(slopes, q, block_space, scale, dk);
        block.spread(weights, output_grad, block_space, 1, dv);
      }
    }
  }
}
