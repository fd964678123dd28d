#pragma once

// Causal attention over [batch, time, heads * head_width]. No [time, time] array is ever formed.

#include <cstddef>
#include <optional>
#include <vector>

#include "lockstep/autograd/ops/random.hpp"

namespace lockstep {

struct AttentionOptions {
  std::size_t heads = 1;
  std::size_t key_value_heads = 0;  ///< Each serves a run of query heads. 0 means `heads`.
  double dropout = 0;               ///< Of the attention weights.
  std::optional<double> scale{};    ///< Of the scores; 1 / sqrt(head_width) unless set.
  /// If defined, integers of shape [batch, queries]: the first key that each query sees. It
  /// confines attention to packed documents, or to a sliding window.
  Tensor first_keys{};
};

namespace detail {

std::size_t key_value_heads(const AttentionOptions& options);

/// The width of a head, if the rows of `x` hold `heads` of them.
std::size_t head_width(const Tensor& x, std::size_t heads);

std::size_t checked_head_width(const Tensor& queries, const Tensor& keys, const Tensor& values,
                               const AttentionOptions& options);

/// Attends to the first `keys` positions of the keys and values. If `causal`, the queries are the
/// last of those. `offsets` are added to the scores, and get no gradient.
Tensor attend(const std::vector<Tensor>& operands, std::size_t keys, std::size_t head_size,
              const AttentionOptions& options, bool causal = true, const Tensor& offsets = {});

}  // namespace detail

/// Each position attends to itself and those before it. If there are fewer queries than keys, they
/// are the last positions. Returns the shape of `queries`.
Tensor causal_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                        const AttentionOptions& options);

/// The same, for rows that hold the queries, the keys and the values side by side.
Tensor causal_attention(const Tensor& packed, const AttentionOptions& options);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/attention.ipp"
#endif
