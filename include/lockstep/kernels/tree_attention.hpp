#pragma once

// Attention over a `TokenTree`. A task copies a branch's keys and values into consecutive rows, and
// runs the plain kernel on them. So a query costs what it would in a sequence of its own, and gives
// the same bits. A key's gradient is summed by one task, in the order of the branches.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/kernels/attention.hpp"
#include "lockstep/kernels/token_tree.hpp"

namespace lockstep::detail {

template <class T>
class TreeAttention {
 public:
  /// `shape` has a batch of 1, and as many keys as a path can have. Working space follows from it
  /// alone, so a plan need not know the tree. A `window` of 0 is none.
  TreeAttention(const AttentionShape& shape, const TokenTree& tree, std::size_t window,
                const Qkv<const T>& input)
      : shape_(shape), tree_(tree), input_(input) {
    for (std::size_t keys = 1; window != 0 && keys <= tree.most_keys(); ++keys) {
      first_keys_.push_back(static_cast<std::int32_t>(keys - std::min(keys, window)));
    }
  }

  /// `log_totals` has an element for each head and query. It may be null if there is no backward.
  void forward(HeadRows<T> output, T* log_totals) const {
    const std::size_t cost = attention_cost(shape_);
    // Each task packs its keys and values, so there are only enough to even out the threads' loads.
    const std::size_t step =
        ceil_div(shape_.heads * shape_.head_blocks(), 6 * threads_for(cost) - 5);
    std::vector<Piece> pieces;
    for (std::size_t group = 0; group < shape_.key_heads; ++group) {
      for (const TokenTree::Branch& branch : tree_.branches()) {
        for_each_window({0, shape_of({&branch, group}).group_blocks()}, step, [&](Range blocks) {
          pieces.push_back({&branch, group, blocks});
        });
      }
    }
    const std::size_t space = 2 * path_size() + AttentionSpace(shape_, shape_.keys).forward();
    parallel_for({"tree attention", pieces.size(), cost, space * sizeof(T)}, [&](PoolTask task) {
      const Piece& piece = pieces[task.index];
      T* const scratch = task.scratch<T>();
      kernels<T>().attend({.shape = shape_of(piece),
                           .input = gathered(piece, {0, piece.branch->keys}, scratch),
                           .output = rows_of(piece, output),
                           .log_totals = log_totals ? log_totals + first_row(piece) : nullptr},
                          piece.blocks, scratch + 2 * path_size());
    });
  }

  /// Overwrites the gradient of the queries, and adds to those of the keys and values.
  void backward(HeadRows<const T> output, const T* log_totals, HeadRows<const T> output_grad,
                const Qkv<T>& input_grad) const {
    const std::size_t cost = 2 * attention_cost(shape_);
    AttentionShape whole = shape_;
    whole.keys = tree_.most_keys();  // The parts divide the keys by position.
    const std::vector<AttentionPart> parts = attention_parts(whole, threads_for(cost));
    const std::size_t space = 4 * path_size() + AttentionSpace::of_backward(shape_).backward();
    parallel_for({"tree attention backward", parts.size(), cost, space * sizeof(T)},
                 [&](PoolTask task) {
                   T* const scratch = task.scratch<T>();
                   const HeadRows<T> key_grad{scratch + 2 * path_size(), shape_.head_size};
                   const HeadRows<T> value_grad{scratch + 3 * path_size(), shape_.head_size};
                   for (const TokenTree::Branch& branch : tree_.branches()) {
                     const Piece piece{&branch, parts[task.index].group};
                     const AttentionPart part = share_of(piece, parts[task.index]);
                     if (part.blocks.empty() || part.keys.empty()) {
                       continue;
                     }
                     kernels<T>().attend_backward(
                         {.shape = shape_of(piece),
                          .input = gathered(piece, part.keys, scratch),
                          .output = rows_of(piece, output),
                          .log_totals = log_totals + first_row(piece),
                          .output_grad = rows_of(piece, output_grad),
                          .input_grad = {rows_of(piece, input_grad.q), key_grad, value_grad}},
                         part, scratch + 4 * path_size());
                     if (part.key_grad) {
                       add_to_tokens(piece, part.keys, key_grad.data, input_grad.k);
                       add_to_tokens(piece, part.keys, value_grad.data, input_grad.v);
                     }
                   }
                 });
  }

 private:
  /// One branch, for the query heads of one key head.
  struct Piece {
    const TokenTree::Branch* branch;
    std::size_t group;
    Range blocks{};
  };

  std::size_t group_heads() const { return shape_.heads / shape_.key_heads; }
  std::size_t path_size() const { return round_up(shape_.keys * shape_.head_size, cache_line); }

  /// Rows of scores are numbered as [branches, heads, queries].
  std::size_t first_row(const Piece& piece) const {
    const Range queries = piece.branch->queries;
    return queries.begin * shape_.heads + piece.group * group_heads() * queries.size();
  }

  AttentionShape shape_of(const Piece& piece) const {
    AttentionShape own = shape_;
    own.queries = piece.branch->queries.size();
    own.keys = piece.branch->keys;
    own.heads = group_heads();
    own.key_heads = 1;
    own.dropout = shape_.dropout.from(first_row(piece) * shape_.keys);
    own.first_keys = first_keys_.empty() ? nullptr : &first_keys_[own.keys - own.queries];
    return own;
  }

  template <class Element>
  HeadRows<Element> rows_of(const Piece& piece, HeadRows<Element> all) const {
    const std::size_t column = piece.group * group_heads() * shape_.head_size;
    return {all.head(0, column).row(piece.branch->queries.begin), all.stride};
  }

  /// What `part` does of one branch: the same positions, and the same share of the query blocks.
  /// Each branch rounds that share differently, so that short ones do not all fall to one part.
  AttentionPart share_of(const Piece& piece, const AttentionPart& part) const {
    const std::size_t all = shape_.group_blocks();
    const auto scaled = [&](std::size_t block) {
      return (block * shape_of(piece).group_blocks() + piece.branch->last_token % all) / all;
    };
    return {.blocks = {scaled(part.blocks.begin), scaled(part.blocks.end)},
            .keys = within(part.keys, {0, piece.branch->keys}),
            .query_grad = part.query_grad,
            .key_grad = part.key_grad};
  }

  /// The piece's queries, and its keys and values at these `positions`, which are copied `to`.
  Qkv<const T> gathered(const Piece& piece, Range positions, T* to) const {
    const std::size_t size = shape_.head_size;
    const Strided<const T> keys = input_.k.head(0, piece.group * size);
    const Strided<const T> values = input_.v.head(0, piece.group * size);
    tree_.for_each_key(*piece.branch, positions, [&](std::size_t position, std::size_t token) {
      std::copy_n(keys.row(token), size, to + position * size);
      std::copy_n(values.row(token), size, to + path_size() + position * size);
    });
    return {rows_of(piece, input_.q), {to, size}, {to + path_size(), size}};
  }

  void add_to_tokens(const Piece& piece, Range positions, const T* path, HeadRows<T> all) const {
    const std::size_t size = shape_.head_size;
    const auto combine = kernels<T>().combine;
    tree_.for_each_key(*piece.branch, positions, [&](std::size_t position, std::size_t token) {
      T* const sum = all.head(0, piece.group * size).row(token);
      combine(Arithmetic::add, size, {sum}, {path + position * size}, sum);
    });
  }

  AttentionShape shape_;
  const TokenTree& tree_;
  Qkv<const T> input_;
  std::vector<std::int32_t> first_keys_;  // By position. Empty without a window.
};

}  // namespace lockstep::detail
