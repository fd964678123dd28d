#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/range.hpp"
#include "lockstep/kernels/args/elementwise.hpp"
#include "lockstep/kernels/args/matrix.hpp"
#include "lockstep/kernels/pack.hpp"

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
  /// [batch, queries], or null: each query sees no key before this one, but sees this one.
  const std::int32_t* first_keys = nullptr;

  static constexpr std::size_t block = 64;   ///< Queries that are worked on together.
  static constexpr std::size_t chunk = 256;  ///< Keys that backward works on together.

  /// The keys that a query attends to.
  constexpr Range visible(std::size_t sample, std::size_t query) const {
    return {
        first_keys != nullptr ? static_cast<std::size_t>(first_keys[sample * queries + query]) : 0,
        causal ? keys - queries + query + 1 : keys};
  }

  /// Blocks of queries are numbered as [batch, heads, blocks]. Those that share a sample and a key
  /// head are consecutive, and are called a group.
  constexpr std::size_t head_blocks() const { return ceil_div(queries, block); }
  constexpr std::size_t group_blocks() const { return heads / key_heads * head_blocks(); }
  constexpr std::size_t groups() const { return batch * key_heads; }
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

/// Added to the scaled scores, as [batch, heads, queries, keys]. A stride of 0 repeats it. A query
/// whose every key gets minus infinity gives zeros.
template <class T>
struct ScoreMask {
  const T* data = nullptr;
  std::size_t sample_stride = 0;
  std::size_t head_stride = 0;
  std::size_t query_stride = 0;
};

template <class T>
struct AttentionForward {
  AttentionShape shape{};
  Qkv<const T> input{};
  ScoreMask<T> mask{};
  HeadRows<T> output{};
  T* log_totals = nullptr;  ///< [batch, heads, queries], or null if there will be no backward.
};

template <class T>
struct AttentionGradient {
  AttentionShape shape{};
  Qkv<const T> input{};
  ScoreMask<T> mask{};
  HeadRows<const T> output{};
  const T* log_totals = nullptr;
  HeadRows<const T> output_grad{};
  Qkv<T> input_grad{};
};

/// What one task of backward does, within one group.
struct AttentionPart {
  std::size_t group = 0;
  Range blocks{};           ///< Counted from the group's first.
  Range keys{};             ///< It starts at a multiple of `widest_panel`.
  bool query_grad = false;  ///< Needs all the keys.
  bool key_grad = false;    ///< And that of the values. Needs all the query blocks.
};

/// The sizes of the working arrays for `keys` keys at a time, in elements.
struct AttentionSpace {
  std::size_t stride;            ///< Between rows of scores. The gap spreads them over the cache.
  std::size_t scores;            ///< [block, keys]
  std::size_t packed;            ///< K or V
  std::size_t packed_transpose;  ///< K' or V'
  std::size_t queries;           ///< A block of Q or dO, packed

  constexpr AttentionSpace(const AttentionShape& shape, std::size_t keys)
      : stride(round_up(keys, 32) + 16),
        scores(std::min(shape.queries, AttentionShape::block) * stride),
        packed(panels_size(keys, shape.head_size)),
        packed_transpose(panels_size(shape.head_size, keys)),
        queries(panels_size(AttentionShape::block, shape.head_size)) {}

  static constexpr AttentionSpace of_backward(const AttentionShape& shape) {
    return {shape, std::min(shape.keys, AttentionShape::chunk)};
  }

  constexpr std::size_t forward() const { return scores + packed + packed_transpose; }
  constexpr std::size_t backward() const {
    return 2 * scores + packed + 2 * packed_transpose + queries;
  }
};

}  // namespace lockstep::detail
