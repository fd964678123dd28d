#pragma once

#include <algorithm>
#include <cmath>

#include "lockstep/autograd/ops/split_heads.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/autograd/ops/tree_attention.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/tree_attention.hpp"

namespace lockstep::detail {

inline AttentionShape checked_tree_shape(const std::vector<Tensor>& operands, const TokenTree& tree,
                                         const AttentionOptions& options) {
  const Tensor& queries = operands.front();
  const Tensor& keys = operands[operands.size() / 2];
  const bool joined = operands.size() == 1;
  const std::size_t key_heads = key_value_heads(options);
  const std::size_t size = head_width(queries, options.heads + (joined ? 2 * key_heads : 0));
  const std::size_t count = queries.size(0) * queries.size(1);
  for (const Tensor& operand : operands) {
    require_alike("attend", queries, operand);
  }
  if ((!joined && head_width(keys, key_heads) != size) || keys.shape() != operands.back().shape() ||
      keys.size(0) * keys.size(1) != tree.tokens() || count != tree.queries()) {
    fail("attend: this pass has ", tree.queries(), " queries and ", tree.tokens(),
         " keys, with heads of width ", size, ", but the queries, keys and values have shapes ",
         describe(queries.shape()), ", ", describe(keys.shape()), " and ",
         describe(operands.back().shape()));
  }
  const std::size_t most_keys = std::max(keys.size(1), tree.most_keys());
  return {.batch = 1,
          .queries = count,
          .keys = most_keys,
          .heads = options.heads,
          .key_heads = key_heads,
          .head_size = size,
          .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(size))),
          .dropout = next_dropout_mask(options.dropout, options.heads * count * most_keys)};
}

LOCKSTEP_INLINE Tensor tree_attention(const std::vector<Tensor>& operands,
                                      const std::shared_ptr<const TokenTree>& tree,
                                      const AttentionOptions& options, std::size_t window) {
  const AttentionShape shape = checked_tree_shape(operands, *tree, options);
  const std::size_t width = shape.heads * shape.head_size;
  const Tensor out = Tensor::empty(with_last(operands[0].shape(), width), operands[0].dtype());
  const Tensor log_totals =
      will_record(operands) ? Tensor::empty({shape.heads * shape.queries}, out.dtype()) : Tensor();
  dispatch(out.dtype(), [&]<class T>(T) {
    TreeAttention<T>(shape, *tree, window, split_heads<const T>(shape, operands))
        .forward({write<T>(out), width}, write<T>(log_totals));
  });
  return record(out, operands, [=](const Tensor& gradient, Gradients& inputs) {
    std::vector<Tensor> results;
    results.reserve(operands.size());
    for (const Tensor& operand : operands) {
      results.push_back(Tensor::zeros(operand.shape(), out.dtype()));
    }
    dispatch(out.dtype(), [&]<class T>(T) {
      TreeAttention<T>(shape, *tree, window, split_heads<const T>(shape, operands))
          .backward({read<T>(out), width}, read<T>(log_totals), {read<T>(gradient), width},
                    split_heads<T>(shape, results));
    });
    for (std::size_t input = 0; input < results.size(); ++input) {
      inputs.add(input, results[input]);
    }
  });
}

}  // namespace lockstep::detail
