#pragma once

// Attention, for one head and one block of queries at a time:
//
//   forward    P = softmax(scale Q K')     O = P V
//   backward   dP = dO V'                  dS = P (dP - rowsum(dO O))
//              dQ = scale dS K             dK += scale dS' Q              dV += P' dO
//
// Only a block's rows of P ever exist, so memory is linear in the context. Backward makes them
// again from each row's log-sum-exp. Under a causal mask, each strip of a product stops at the
// diagonal.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/noise.hpp"
#include "lockstep/kernels/pack.hpp"
#include "lockstep/kernels/softmax.hpp"
#include "lockstep/kernels/tile.hpp"

namespace lockstep::detail {

struct AttentionShape {
  std::size_t batch = 0;
  std::size_t queries = 0;
  std::size_t keys = 0;  ///< At least 1. If causal, the queries are the last of these positions.
  std::size_t heads = 0;
  std::size_t key_heads = 0;  ///< Divides `heads`. Each serves a run of consecutive query heads.
  std::size_t head_size = 0;
  double scale = 1;
  bool causal = true;
  DropoutMask dropout{};  ///< Over the probabilities, as [batch, heads, queries, keys].

  static constexpr std::size_t block = 64;

  /// How many keys `query` attends to.
  constexpr std::size_t visible(std::size_t query) const {
    return causal ? keys - queries + query + 1 : keys;
  }

  /// The first query that attends to `key`.
  constexpr std::size_t first_to_see(std::size_t key) const {
    return causal && key + queries > keys ? key + queries - keys : 0;
  }

  /// Between rows of scores, with room for the zeros that follow each.
  constexpr std::size_t score_stride() const { return round_up(keys, 16) + 16; }
};

/// [batch, positions, heads * head_size], with any gaps between positions and between samples.
template <class T>
struct HeadRows {
  T* data = nullptr;
  std::size_t stride = 0;
  std::size_t sample_stride = 0;

  Strided<T> head(std::size_t sample, std::size_t first_column) const {
    return {data + sample * sample_stride + first_column, stride};
  }
};

template <class T>
struct Qkv {
  HeadRows<T> q{};
  HeadRows<T> k{};
  HeadRows<T> v{};
};

/// The sizes of the working arrays, in elements.
template <class T>
struct AttentionSpace {
  std::size_t scores;           ///< [block, keys]
  std::size_t keys;             ///< K or V, packed
  std::size_t transposed_keys;  ///< K' or V', packed
  std::size_t queries;          ///< A block of Q or dO, packed

  constexpr explicit AttentionSpace(const AttentionShape& shape)
      : scores(std::min(shape.queries, AttentionShape::block) * shape.score_stride()),
        keys(panels_size<T>(shape.keys, shape.head_size)),
        transposed_keys(panels_size<T>(shape.head_size, shape.keys)),
        queries(panels_size<T>(AttentionShape::block, shape.head_size)) {}

  constexpr std::size_t forward() const { return scores + keys + transposed_keys; }
  constexpr std::size_t backward() const {
    return 2 * scores + keys + 2 * transposed_keys + queries;
  }
};

/// The working space of backward, which takes more than forward.
template <class T>
constexpr std::size_t attention_scratch_bytes(const AttentionShape& shape) {
  return AttentionSpace<T>(shape).backward() * sizeof(T);
}

/// The steps that forward and backward take on some queries of one head.
template <class T>
struct QueryBlock {
  const AttentionShape& shape;
  Range queries;
  std::size_t first_row;  ///< Of the block, in [batch, heads, queries].

  std::size_t visible(std::size_t row) const { return shape.visible(queries.begin + row); }
  std::size_t padded(std::size_t row) const { return round_up(visible(row), lanes<T>); }

  /// scores[block, keys] = scale * a[block, head_size] b[head_size, keys]
  void score(Strided<const T> a, Panels<T> b, T scale, Strided<T> scores) const {
    for_each_strip(queries.size(), [&](Range rows) {
      multiply_strip<T>({.rows = rows.size(),
                         .columns = padded(rows.end - 1),
                         .depth = shape.head_size,
                         .a = {a.row(rows.begin), a.stride},
                         .b = b,
                         .c = scores.from(rows.begin, 0),
                         .scale = scale});
    });
  }

  /// c[block, head_size] = scale * weights[block, keys] b[keys, head_size]
  void mix(Strided<T> weights, Panels<T> b, T scale, Strided<T> c) const {
    for_each_strip(queries.size(), [&](Range rows) {
      multiply_strip<T>({.rows = rows.size(),
                         .columns = shape.head_size,
                         .depth = visible(rows.end - 1),
                         .a = {weights.row(rows.begin), weights.stride},
                         .b = b,
                         .c = c.from(rows.begin, 0),
                         .scale = scale});
    });
  }

  /// c[keys, head_size] += scale * weights'[keys, block] b[block, head_size]
  void spread(Strided<T> weights, Strided<const T> b, T* space, T scale, Strided<T> c) const {
    const Panels<T> panels =
        pack_panels<T>({b.data, b.stride}, queries.size(), shape.head_size, space);
    for_each_strip(visible(queries.size() - 1), [&](Range keys) {
      const std::size_t first =
          std::max(shape.first_to_see(keys.begin), queries.begin) - queries.begin;
      multiply_strip<T>({.rows = keys.size(),
                         .columns = shape.head_size,
                         .depth = queries.size() - first,
                         .a = {weights.row(first) + keys.begin, weights.stride, true},
                         .b = panels.from_row(first),
                         .c = c.from(keys.begin, 0),
                         .accumulate = true,
                         .scale = scale});
    });
  }

  /// Masks the rest of a row's last vector of scores.
  void mask(std::size_t row, T* scores) const {
    const std::size_t last = padded(row) - lanes<T>;
    const auto seen = lane_numbers<Vec<T>>() < static_cast<T>(visible(row) - last);
    store(scores + last, seen ? load(scores + last) : splat(minus_infinity<T>));
  }

  /// Zeroes what a strip that straddles the diagonal reads beyond a row's last vector.
  void close(std::size_t row, T* weights) const {
    std::fill_n(weights + padded(row), tile_rows, T{0});
  }

  void drop(std::size_t row, T* weights) const {
    if (shape.dropout.probability > 0) {
      apply_dropout(shape.dropout.from((first_row + row) * shape.keys), padded(row), weights,
                    weights);
    }
  }
};

/// Calls `visit(QueryBlock, first_column)` on each block of each query head that `key_head` serves.
template <class T, class Visit>
void for_each_query_block(const AttentionShape& shape, std::size_t sample, std::size_t key_head,
                          const Visit& visit) {
  const std::size_t group = shape.heads / shape.key_heads;
  for (std::size_t head = key_head * group; head < (key_head + 1) * group; ++head) {
    for_each_window({0, shape.queries}, AttentionShape::block, [&](Range queries) {
      const std::size_t first_row = (sample * shape.heads + head) * shape.queries + queries.begin;
      visit(QueryBlock<T>{shape, queries, first_row}, head * shape.head_size);
    });
  }
}

/// `log_totals` is [batch, heads, queries]. It may be null if there will be no backward.
template <class T>
[[LOCKSTEP_DETAIL_ONE_COPY]] void attention_forward(const AttentionShape& shape,
                                                    const Qkv<const T>& input, HeadRows<T> output,
                                                    T* log_totals) {
  const AttentionSpace<T> space(shape);
  const Scratch<T> scratch(space.forward());
  const Strided<T> scores{scratch.data(), shape.score_stride()};
  T* const packed = scratch.data() + space.scores;
  for (std::size_t index = 0; index < shape.batch * shape.key_heads; ++index) {
    const std::size_t sample = index / shape.key_heads;
    const std::size_t key_head = index % shape.key_heads;
    const Strided<const T> k = input.k.head(sample, key_head * shape.head_size);
    const Strided<const T> v = input.v.head(sample, key_head * shape.head_size);
    const Panels<T> k_transposed =
        pack_panels<T>({k.data, k.stride, true}, shape.head_size, shape.keys, packed);
    const Panels<T> values = pack_panels<T>({v.data, v.stride}, shape.keys, shape.head_size,
                                            packed + space.transposed_keys);

    for_each_query_block<T>(shape, sample, key_head, [&](QueryBlock<T> block, std::size_t column) {
      const std::size_t rows = block.queries.size();
      const Strided<const T> q = input.q.head(sample, column).from(block.queries.begin, 0);
      const Strided<T> o = output.head(sample, column).from(block.queries.begin, 0);
      std::array<T, AttentionShape::block> tops;
      std::array<T, AttentionShape::block> totals;
      block.score(q, k_transposed, static_cast<T>(shape.scale), scores);
      // Rows are short, so separate loops let the processor work on several at once.
      for (std::size_t row = 0; row < rows; ++row) {
        block.mask(row, scores.row(row));
        tops[row] = row_max(block.padded(row), scores.row(row));
      }
      for (std::size_t row = 0; row < rows; ++row) {
        T* const p = scores.row(row);
        totals[row] = sum_exponentials(block.padded(row), p, tops[row], p);
        block.drop(row, p);
        block.close(row, p);
      }
      block.mix(scores, values, 1, o);
      for (std::size_t row = 0; row < rows; ++row) {
        scale_row(shape.head_size, 1 / totals[row], o.row(row));
        if (log_totals != nullptr) {
          log_totals[block.first_row + row] = tops[row] + std::log(totals[row]);
        }
      }
    });
  }
}

/// Overwrites the three gradients.
template <class T>
[[LOCKSTEP_DETAIL_ONE_COPY]] void attention_backward(const AttentionShape& shape,
                                                     const Qkv<const T>& input,
                                                     HeadRows<const T> output, const T* log_totals,
                                                     HeadRows<const T> output_grad,
                                                     const Qkv<T>& input_grad) {
  const AttentionSpace<T> space(shape);
  const Scratch<T> scratch(space.backward());
  const Strided<T> weights{scratch.data(), shape.score_stride()};
  const Strided<T> slopes{scratch.data() + space.scores, shape.score_stride()};
  T* const block_space = slopes.data + space.scores;
  T* const packed = block_space + space.queries;
  const auto scale = static_cast<T>(shape.scale);
  for (std::size_t index = 0; index < shape.batch * shape.key_heads; ++index) {
    const std::size_t sample = index / shape.key_heads;
    const std::size_t key_head = index % shape.key_heads;
    const Strided<const T> k = input.k.head(sample, key_head * shape.head_size);
    const Strided<const T> v = input.v.head(sample, key_head * shape.head_size);
    const Strided<T> dk = input_grad.k.head(sample, key_head * shape.head_size);
    const Strided<T> dv = input_grad.v.head(sample, key_head * shape.head_size);
    const Panels<T> k_transposed =
        pack_panels<T>({k.data, k.stride, true}, shape.head_size, shape.keys, packed);
    const Panels<T> v_transposed = pack_panels<T>({v.data, v.stride, true}, shape.head_size,
                                                  shape.keys, packed + space.transposed_keys);
    const Panels<T> keys = pack_panels<T>({k.data, k.stride}, shape.keys, shape.head_size,
                                          packed + 2 * space.transposed_keys);
    for (std::size_t key = 0; key < shape.keys; ++key) {
      std::fill_n(dk.row(key), shape.head_size, T{0});
      std::fill_n(dv.row(key), shape.head_size, T{0});
    }

    for_each_query_block<T>(shape, sample, key_head, [&](QueryBlock<T> block, std::size_t column) {
      const std::size_t first = block.queries.begin;
      const Strided<const T> q = input.q.head(sample, column).from(first, 0);
      const Strided<const T> o = output.head(sample, column).from(first, 0);
      const Strided<const T> o_grad = output_grad.head(sample, column).from(first, 0);
      block.score(q, k_transposed, scale, weights);
      block.score(o_grad, v_transposed, 1, slopes);
      for (std::size_t row = 0; row < block.queries.size(); ++row) {
        T* const p = weights.row(row);
        T* const ds = slopes.row(row);
        const T log_total = log_totals[block.first_row + row];
        const T mean = dot_rows(shape.head_size, o.row(row), o_grad.row(row));
        block.mask(row, p);
        block.drop(row, ds);
        along_row<T>(block.padded(row), [=](auto at) {
          const Vec<T> probability = exp(at.read(p) - log_total);
          at.write(p, probability);
          at.write(ds, probability * (at.read(ds) - mean));
        });
        block.drop(row, p);
        block.close(row, p);
        block.close(row, ds);
      }
      block.mix(slopes, keys, scale, input_grad.q.head(sample, column).from(first, 0));
      block.spread(slopes, q, block_space, scale, dk);
      block.spread(weights, o_grad, block_space, 1, dv);
    });
  }
}

}  // namespace lockstep::detail
