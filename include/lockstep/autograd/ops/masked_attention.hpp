#pragma once

// Attention from one sequence to another, or to itself, under masks.

#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/creation.hpp"
#include "lockstep/autograd/ops/extremes.hpp"
#include "lockstep/autograd/ops/matmul.hpp"
#include "lockstep/autograd/ops/normalize.hpp"
#include "lockstep/autograd/ops/reduce.hpp"

namespace lockstep {

/// As in torch.nn.MultiheadAttention, a mask of uint8 is true where attending is forbidden, and
/// one of floats is added to the scores. Whichever are given apply together.
struct AttentionMasks {
  Tensor key_padding_mask{};  ///< [batch, keys]
  /// [queries, keys], or [batch * heads, queries, keys], or four dimensions that broadcast to
  /// [batch, heads, queries, keys].
  Tensor attn_mask{};
  bool is_causal = false;  ///< Whether query i sees only the keys up to i.
};

/// `queries` are [batch, time, heads * head_width], as is the result. `keys` and `values` may have
/// another time. A query that may see no key gives zeros.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options, const AttentionMasks& masks = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/masked_attention.ipp"
#endif
