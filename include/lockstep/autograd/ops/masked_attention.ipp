#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <string_view>

#include "lockstep/autograd/ops/masked_attention.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

inline constexpr double forbidden_score = -std::numeric_limits<double>::infinity();

/// What the masks add to scores of shape [batch, heads, queries, keys], in four dimensions that
/// broadcast to those. It is undefined if there is no mask.
inline Tensor score_offsets(const AttentionMasks& masks, const Shape& scores, DType dtype) {
  Tensor total;
  const auto include = [&](const Tensor& mask, const Shape& shape) {
    // Wider integers are most likely a tokenizer's attention_mask, whose 1 means the opposite.
    const bool forbids = mask.dtype() == DType::uint8;
    if (!forbids && mask.dtype() != dtype) {
      fail("attention: a mask must hold uint8 or ", dtype, ", but it holds ", mask.dtype(),
           ". Give a comparison that is true where attending is forbidden, such as ",
           "attention_mask == 0");
    }
    const Tensor offsets =
        reshape(forbids ? where(mask, forbidden_score, zeros({}, dtype)) : mask, shape);
    total = total.defined() ? total + offsets : offsets;
  };
  if (const Tensor& mask = masks.key_padding_mask; mask.defined()) {
    if (mask.shape() != Shape{scores[0], scores[3]}) {
      fail("attention: key_padding_mask must be [batch, keys], here [", scores[0], ", ", scores[3],
           "], but its shape is ", describe(mask.shape()), ". A layer takes [time, batch, width] ",
           "unless batch_first is set");
    }
    include(mask, {scores[0], 1, 1, scores[3]});
  }
  if (const Tensor& mask = masks.attn_mask; mask.defined()) {
    if (mask.shape() == Shape{scores[2], scores[3]}) {
      include(mask, {1, 1, scores[2], scores[3]});
    } else if (mask.shape() == Shape{scores[0] * scores[1], scores[2], scores[3]}) {
      include(mask, scores);
    } else if (mask.shape().size() == 4 && broadcast_shape(mask.shape(), scores) == scores) {
      include(mask, mask.shape());
    } else {
      fail("attention: an attn_mask of shape ", describe(mask.shape()),
           " does not fit scores of shape ", describe(scores),
           ", which is [batch, heads, queries, keys]");
    }
  }
  if (masks.is_causal) {
    include(unsqueeze(arange(scores[2]), 1) < arange(scores[3]), {1, 1, scores[2], scores[3]});
  }
  return total;
}

/// Attention by its definition, which forms every score, and so can give the offsets a gradient.
inline Tensor attend_by_definition(const Tensor& queries, const Tensor& keys, const Tensor& values,
                                   const Tensor& offsets, const AttentionOptions& options) {
  const std::size_t shared = key_value_heads(options);
  const std::size_t width = queries.size(2) / options.heads;
  const auto by_head = [&](const Tensor& x, std::size_t group) {
    return permute(reshape(x, {x.size(0), x.size(1), shared, group, width}), {0, 2, 3, 1, 4});
  };
  const Tensor q = by_head(queries, options.heads / shared);
  const Tensor products = matmul(q, transpose(by_head(keys, 1)));
  const Tensor scores =
      reshape(products, {q.size(0), options.heads, queries.size(1), keys.size(1)}) *
      options.scale.value_or(1 / std::sqrt(static_cast<double>(width)));
  const Tensor blind = max(offsets.detach(), -1, true) == forbidden_score;
  const Tensor weights =
      dropout(where(blind, 0, softmax(scores + where(blind, 0, offsets))), options.dropout);
  const Tensor grouped = reshape(weights, products.shape());
  return reshape(permute(matmul(grouped, by_head(values, 1)), {0, 3, 1, 2, 4}), queries.shape());
}

}  // namespace detail

LOCKSTEP_INLINE Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                                 const AttentionOptions& options, const AttentionMasks& masks) {
  detail::require_alike("attention", queries, keys);
  detail::require_alike("attention", queries, values);
  const std::size_t shared = options.key_value_heads == 0 ? options.heads : options.key_value_heads;
  if (options.heads == 0 || options.heads % shared != 0 || queries.shape().size() != 3 ||
      queries.size(2) == 0 || queries.size(2) % options.heads != 0) {
    detail::fail("attention: queries of shape ", detail::describe(queries.shape()),
                 " are not [batch, time, ", options.heads, " * head_width], in heads that share ",
                 shared, " key-value heads");
  }
  const std::size_t width = queries.size(2) / options.heads;
  if (keys.shape().size() != 3 || keys.shape() != values.shape() ||
      keys.size(0) != queries.size(0) || keys.size(1) == 0 || keys.size(2) != shared * width) {
    detail::fail("attention: queries of shape ", detail::describe(queries.shape()),
                 " need keys and values of shape [", queries.size(0), ", at least 1, ",
                 shared * width, "], but got ", detail::describe(keys.shape()), " and ",
                 detail::describe(values.shape()));
  }
  const Shape scores{queries.size(0), options.heads, queries.size(1), keys.size(1)};
  if (options.first_keys.defined()) {
    detail::fail("attention: first_keys is an option of causal_attention alone. Use attn_mask");
  }
  if (detail::will_record({masks.key_padding_mask, masks.attn_mask})) {
    return detail::attend_by_definition(
        queries, keys, values, detail::score_offsets(masks, scores, queries.dtype()), options);
  }
  // The kernel's own causal mask ends at the last key, so it serves only if the two times agree.
  const bool causal = masks.is_causal && scores[2] == scores[3];
  Tensor offsets =
      detail::score_offsets({masks.key_padding_mask, masks.attn_mask, masks.is_causal && !causal},
                            scores, queries.dtype());
  if (offsets.defined()) {
    offsets = expand(offsets, detail::with_last(offsets.shape(), scores[3]));
  }
  return detail::attend({queries, keys, values}, scores[3], width, options, causal, offsets);
}

}  // namespace lockstep
