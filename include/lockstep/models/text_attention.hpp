#pragma once

// Bidirectional attention within each of several texts that lie end to end in one row. A task runs
// the plain kernel on one head of one text, so a text's result does not depend on its neighbours.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "lockstep/autograd/ops/random.hpp"
#include "lockstep/autograd/ops/split_heads.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/kernels/attention.hpp"

namespace lockstep::detail {

class TextAttention {
 public:
  /// `texts` are the tokens of each. If `first_only`, a text has one query, and otherwise one for
  /// each token.
  TextAttention(const std::vector<Range>& texts, bool first_only, std::size_t heads,
                std::size_t head_size, double dropout)
      : heads_(heads),
        largest_{.batch = 1,
                 .heads = 1,
                 .key_heads = 1,
                 .head_size = head_size,
                 .scale = 1 / std::sqrt(static_cast<double>(head_size)),
                 .causal = false} {
    std::size_t scores = 0;
    for (const Range tokens : texts) {
      const Range queries = first_only ? Range{texts_.size(), texts_.size() + 1} : tokens;
      const Text& text = texts_.emplace_back(Text{queries, tokens, scores});
      scores += heads * queries.size() * tokens.size();
      cost_ += heads * attention_cost(shape_of(text, 0));
      largest_.queries = std::max(largest_.queries, queries.size());
      largest_.keys = std::max(largest_.keys, tokens.size());
    }
    largest_.dropout = next_dropout_mask(dropout, scores);
  }

  /// `log_totals` has an element for each head and query. It may be null if there is no backward.
  template <class T>
  void forward(const Qkv<const T>& input, HeadRows<T> output, T* log_totals) const {
    const std::size_t space = AttentionSpace(largest_, largest_.keys).forward();
    parallel_for({"text attention", tasks(), cost_, space * sizeof(T)}, [&](PoolTask task) {
      const Text& text = texts_[task.index / heads_];
      const std::size_t head = task.index % heads_;
      const AttentionShape shape = shape_of(text, head);
      kernels<T>().attend({.shape = shape,
                           .input = part_of(input, text, head),
                           .output = part_of(output, text.queries, head),
                           .log_totals = log_totals ? log_totals + first_row(text, head) : nullptr},
                          {0, shape.head_blocks()}, task.scratch<T>());
    });
  }

  /// Overwrites the three gradients.
  template <class T>
  void backward(const Qkv<const T>& input, HeadRows<const T> output, const T* log_totals,
                HeadRows<const T> output_grad, const Qkv<T>& input_grad) const {
    const std::size_t space = AttentionSpace::of_backward(largest_).backward();
    parallel_for(
        {"text attention backward", tasks(), 2 * cost_, space * sizeof(T)}, [&](PoolTask task) {
          const Text& text = texts_[task.index / heads_];
          const std::size_t head = task.index % heads_;
          const AttentionShape shape = shape_of(text, head);
          kernels<T>().attend_backward({.shape = shape,
                                        .input = part_of(input, text, head),
                                        .output = part_of(output, text.queries, head),
                                        .log_totals = log_totals + first_row(text, head),
                                        .output_grad = part_of(output_grad, text.queries, head),
                                        .input_grad = part_of(input_grad, text, head)},
                                       {.blocks = {0, shape.head_blocks()},
                                        .keys = {0, shape.keys},
                                        .query_grad = true,
                                        .key_grad = true},
                                       task.scratch<T>());
        });
  }

 private:
  struct Text {
    Range queries;
    Range keys;
    std::size_t first_score = 0;  // Scores are numbered as [texts, heads, queries, keys].
  };

  std::size_t tasks() const { return texts_.size() * heads_; }

  std::size_t first_row(const Text& text, std::size_t head) const {
    return text.queries.begin * heads_ + head * text.queries.size();
  }

  AttentionShape shape_of(const Text& text, std::size_t head) const {
    AttentionShape own = largest_;
    own.queries = text.queries.size();
    own.keys = text.keys.size();
    own.dropout = largest_.dropout.from(text.first_score + head * own.queries * own.keys);
    return own;
  }

  template <class T>
  HeadRows<T> part_of(HeadRows<T> all, Range rows, std::size_t head) const {
    return {all.head(0, head * largest_.head_size).row(rows.begin), all.stride};
  }

  template <class T>
  Qkv<T> part_of(const Qkv<T>& all, const Text& text, std::size_t head) const {
    return {part_of(all.q, text.queries, head), part_of(all.k, text.keys, head),
            part_of(all.v, text.keys, head)};
  }

  std::size_t heads_;
  AttentionShape largest_;  // Of one head.
  std::vector<Text> texts_;
  std::size_t cost_ = 0;
};

/// The `operands` are the queries, keys and values, each [1, tokens, width]. The queries may
/// instead be those of each text's first token alone, [1, texts, width]. Returns their shape.
inline Tensor text_attention(const std::vector<Tensor>& operands, const std::vector<Range>& texts,
                             std::size_t heads, double dropout) {
  const Tensor& queries = operands.front();
  const std::size_t width = queries.size(2);
  const TextAttention attention(texts, queries.size(1) == texts.size(), heads, width / heads,
                                dropout);
  const Tensor out = empty_like(queries);
  const Tensor log_totals =
      will_record(operands) ? Tensor::empty({heads * queries.size(1)}, out.dtype()) : Tensor();
  dispatch(out.dtype(), [&]<class T>(T) {
    attention.forward<T>(split_heads<const T>({}, operands), {write<T>(out), width},
                         write<T>(log_totals));
  });
  return record(out, operands, [=](const Tensor& gradient, Gradients& inputs) {
    const std::vector results{empty_like(operands[0]), empty_like(operands[1]),
                              empty_like(operands[2])};
    dispatch(out.dtype(), [&]<class T>(T) {
      attention.backward<T>(split_heads<const T>({}, operands), {read<T>(out), width},
                            read<T>(log_totals), {read<T>(gradient), width},
                            split_heads<T>({}, results));
    });
    for (std::size_t input = 0; input < results.size(); ++input) {
      inputs.add(input, results[input]);
    }
  });
}

}  // namespace lockstep::detail
