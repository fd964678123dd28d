#pragma once

// Attention of several sequences' new tokens, over keys and values that lie anywhere in a cache. A
// task runs the plain kernel on one sequence's keys, so a query gets the bits that it would get in
// a whole pass over its own sequence.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/kernels/attention.hpp"

namespace lockstep::detail {

/// The new tokens of one sequence.
struct CachedRun {
  Range tokens;                          ///< Among those of the pass.
  std::span<const std::uint32_t> slots;  ///< The cache's row for each position, the new ones last.
};

template <class T>
class CachedAttention {
 public:
  /// `shape` has a batch of 1, all the pass's queries, and the keys of the longest sequence. The
  /// keys and values of `input` are the cache's rows. A `window` of 0 is none.
  CachedAttention(const AttentionShape& shape, std::size_t window, const Qkv<const T>& input,
                  HeadRows<T> output)
      : shape_(shape), window_(window), input_(input), output_(output) {
    for (std::size_t keys = 1; window != 0 && keys <= shape.keys; ++keys) {
      first_keys_.push_back(static_cast<std::int32_t>(keys - std::min(keys, window)));
    }
  }

  void forward(std::span<const CachedRun> runs) const {
    std::size_t cost = 0;
    std::size_t blocks = 0;
    for (const CachedRun& run : runs) {
      cost += shape_.key_heads * attention_cost(shape_of(run));
      blocks += shape_.key_heads * shape_of(run).group_blocks();
    }
    // Each task packs its keys and values, so there are only enough to even out the threads' loads.
    const std::size_t step = ceil_div(blocks, 6 * threads_for(cost) - 5);
    std::vector<Piece> pieces;
    for (std::size_t group = 0; group < shape_.key_heads; ++group) {
      for (const CachedRun& run : runs) {
        for_each_window({0, shape_of(run).group_blocks()}, step, [&](Range part) {
          pieces.push_back({&run, group, part});
        });
      }
    }
    AttentionShape largest = shape_;
    largest.queries = std::max(shape_.queries, group_heads());
    const std::size_t space = 2 * path_size() + AttentionSpace(largest, shape_.keys).forward();
    // Neighbours share a prefix, which a task that takes several of them copies only once.
    const std::size_t tasks = std::min(pieces.size(), 8 * threads_for(cost));
    parallel_for({"cached attention", tasks, cost, space * sizeof(T)}, [&](PoolTask task) {
      const Range own = chunk_at(pieces.size(), tasks, task.index);
      Path copied;
      for (std::size_t index = own.begin; index < own.end; ++index) {
        attend(pieces[index], copied, task.scratch<T>());
      }
    });
  }

 private:
  /// Some query blocks of one sequence, for the query heads of one key head.
  struct Piece {
    const CachedRun* run;
    std::size_t group;
    Range blocks;
  };

  /// Where one key head's keys and values for a sequence are in the cache.
  struct Path {
    std::size_t group = 0;
    std::span<const std::uint32_t> slots{};
  };

  std::size_t group_heads() const { return shape_.heads / shape_.key_heads; }
  std::size_t path_size() const { return round_up(shape_.keys * shape_.head_size, cache_line); }

  /// It leaves out the keys that have left every query's window.
  AttentionShape shape_of(const CachedRun& run) const {
    AttentionShape own = shape_;
    own.queries = run.tokens.size();
    own.keys =
        window_ == 0 ? run.slots.size() : std::min(run.slots.size(), window_ + own.queries - 1);
    own.heads = group_heads();
    own.key_heads = 1;
    if (own.queries == 1) {  // Its heads all see the same keys, so they can share a tile.
      std::swap(own.queries, own.heads);
      own.causal = false;
    } else if (window_ != 0) {
      own.first_keys = &first_keys_[own.keys - own.queries];
    }
    return own;
  }

  template <class Element>
  HeadRows<Element> rows_of(const Piece& piece, HeadRows<Element> all) const {
    const Range tokens = piece.run->tokens;
    return {all.head(0, piece.group * group_heads() * shape_.head_size).row(tokens.begin),
            tokens.size() == 1 ? shape_.head_size : all.stride};
  }

  /// The keys and values of `path` as consecutive rows. Unless the cache has them so, they are
  /// copied to `scratch`, which holds those of `copied`.
  Qkv<const T> gathered(Path path, Path& copied, T* scratch) const {
    const std::size_t size = shape_.head_size;
    const Strided<const T> keys = input_.k.head(0, path.group * size);
    const Strided<const T> values = input_.v.head(0, path.group * size);
    const std::uint32_t* const slots = path.slots.data();
    const std::size_t count = path.slots.size();
    std::size_t last = count - 1;  // A gap is likeliest near the end.
    while (last > 0 && slots[last] == slots[0] + last) {
      --last;
    }
    if (last == 0) {
      return {.k = {keys.row(slots[0]), keys.stride}, .v = {values.row(slots[0]), values.stride}};
    }
    const std::size_t held = copied.group == path.group ? std::min(copied.slots.size(), count) : 0;
    const std::uint32_t* const old = copied.slots.data();
    T* const own_values = scratch + path_size();
    std::size_t first = 0;
    while (first < held && old[first] == slots[first]) {
      ++first;
    }
    for (std::size_t key = first; key < count; ++key) {
      std::memcpy(scratch + key * size, keys.row(slots[key]), size * sizeof(T));
      std::memcpy(own_values + key * size, values.row(slots[key]), size * sizeof(T));
    }
    copied = path;
    return {.k = {scratch, size}, .v = {own_values, size}};
  }

  void attend(const Piece& piece, Path& copied, T* scratch) const {
    const Range tokens = piece.run->tokens;
    AttentionShape own = shape_of(*piece.run);
    own.dropout = shape_.dropout.from(
        (tokens.begin * shape_.heads + piece.group * group_heads() * tokens.size()) * shape_.keys);
    Qkv<const T> input = gathered({piece.group, piece.run->slots.last(own.keys)}, copied, scratch);
    input.q = rows_of(piece, input_.q);
    kernels<T>().attend({.shape = own, .input = input, .output = rows_of(piece, output_)},
                        piece.blocks, scratch + 2 * path_size());
  }

  AttentionShape shape_;
  std::size_t window_;
  Qkv<const T> input_;
  HeadRows<T> output_;
  std::vector<std::int32_t> first_keys_;  // By position. Empty without a window.
};

}  // namespace lockstep::detail
