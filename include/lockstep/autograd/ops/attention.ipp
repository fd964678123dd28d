#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/split_heads.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/attention.hpp"
#include "lockstep/kernels/broadcast.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::size_t key_value_heads(const AttentionOptions& options) {
  const std::size_t count = options.key_value_heads == 0 ? options.heads : options.key_value_heads;
  if (options.heads == 0 || options.heads % count != 0) {
    fail("causal_attention: ", options.heads, " heads cannot share ", count,
         " key-value heads. The first must be a positive multiple of the second");
  }
  return count;
}

LOCKSTEP_INLINE std::size_t head_width(const Tensor& x, std::size_t heads) {
  require_float("causal_attention", x);
  if (x.shape().size() != 3 || x.size(2) == 0 || x.size(2) % heads != 0) {
    fail("causal_attention: shape ", describe(x.shape()), " is not [batch, time, ", heads,
         " * head_width]");
  }
  return x.size(2) / heads;
}

LOCKSTEP_INLINE std::size_t checked_head_width(const Tensor& queries, const Tensor& keys,
                                               const Tensor& values,
                                               const AttentionOptions& options) {
  const std::size_t shared = key_value_heads(options);
  const std::size_t width = head_width(queries, options.heads);
  require_alike("causal_attention", queries, keys);
  require_alike("causal_attention", queries, values);
  if (head_width(keys, shared) != width || keys.shape() != values.shape() ||
      keys.size(0) != queries.size(0) || keys.size(1) < queries.size(1)) {
    fail("causal_attention: queries of shape ", describe(queries.shape()),
         " need keys and values of shape [", queries.size(0), ", at least ", queries.size(1), ", ",
         shared * width, "], but got ", describe(keys.shape()), " and ", describe(values.shape()));
  }
  return width;
}

/// An int32 copy of `options.first_keys`, if there are any.
inline Tensor checked_first_keys(const AttentionOptions& options, const Tensor& queries,
                                 std::size_t keys) {
  if (!options.first_keys.defined()) {
    return {};
  }
  const std::size_t time = queries.size(1);
  if (options.first_keys.shape() != Shape{queries.size(0), time}) {
    fail("causal_attention: first_keys has shape ", describe(options.first_keys.shape()),
         ", but queries of shape ", describe(queries.shape()), " need [", queries.size(0), ", ",
         time, "]");
  }
  Tensor firsts = checked_indices("causal_attention", "first key", options.first_keys, keys);
  const auto values = firsts.values<std::int32_t>();
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (const std::size_t own = keys - time + index % time;
        static_cast<std::size_t>(values[index]) > own) {
      fail("causal_attention: the query at position ", own,
           " would see nothing, since its first key is ", values[index]);
    }
  }
  return firsts;
}

/// `offsets` is [batch, heads, queries, keys], or undefined. Any of its first three sizes may be 1.
template <class T>
ScoreMask<T> score_mask(const Tensor& offsets) {
  if (!offsets.defined()) {
    return {};
  }
  const Sizes strides = broadcast_strides(offsets.shape(), 4);
  return {read<T>(offsets), strides[0], strides[1], strides[2]};
}

LOCKSTEP_INLINE Tensor attend(const std::vector<Tensor>& operands, std::size_t keys,
                              std::size_t head_size, const AttentionOptions& options, bool causal,
                              const Tensor& offsets) {
  const Tensor& first = operands.front();
  const std::size_t rows = first.size(0) * options.heads * first.size(1);
  const Tensor first_keys = checked_first_keys(options, first, keys);
  const AttentionShape shape{
      .batch = rows == 0 ? 0 : first.size(0),
      .queries = first.size(1),
      .keys = keys,
      .heads = options.heads,
      .key_heads = key_value_heads(options),
      .head_size = head_size,
      .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(head_size))),
      .causal = causal,
      .dropout = next_dropout_mask(options.dropout, rows * keys),
      .first_keys = read<std::int32_t>(first_keys)};
  const std::size_t width = shape.heads * head_size;
  const Tensor out = Tensor::empty(with_last(first.shape(), width), first.dtype());
  const Tensor log_totals = will_record(operands) ? Tensor::empty({rows}, out.dtype()) : Tensor();
  dispatch(out.dtype(), [&]<class T>(T) {
    attention_forward<T>(shape, split_heads<const T>(shape, operands),
                         {write<T>(out), width, shape.queries * width}, write<T>(log_totals),
                         score_mask<T>(offsets));
  });
  return record(out, operands, [=](const Tensor& gradient, Gradients& inputs) {
    AttentionShape again = shape;
    again.first_keys = read<std::int32_t>(first_keys);
    std::vector<Tensor> results;
    results.reserve(operands.size());
    for (const Tensor& operand : operands) {
      results.push_back(rows == 0 ? Tensor::zeros(operand.shape(), out.dtype())
                                  : empty_like(operand));
    }
    dispatch(out.dtype(), [&]<class T>(T) {
      attention_backward<T>(again, split_heads<const T>(shape, operands),
                            {read<T>(out), width, shape.queries * width}, read<T>(log_totals),
                            {read<T>(gradient), width, shape.queries * width},
                            split_heads<T>(shape, results), score_mask<T>(offsets));
    });
    for (std::size_t input = 0; input < results.size(); ++input) {
      inputs.add(input, results[input]);
    }
  });
}

}  // namespace detail

LOCKSTEP_INLINE Tensor causal_attention(const Tensor& queries, const Tensor& keys,
                                        const Tensor& values, const AttentionOptions& options) {
  const std::size_t width = detail::checked_head_width(queries, keys, values, options);
  return detail::attend({queries, keys, values}, keys.size(1), width, options);
}

LOCKSTEP_INLINE Tensor causal_attention(const Tensor& packed, const AttentionOptions& options) {
  const std::size_t width =
      detail::head_width(packed, options.heads + 2 * detail::key_value_heads(options));
  return detail::attend({packed}, packed.size(1), width, options);
}

}  // namespace lockstep
