#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "lockstep/autograd/ops/split_heads.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/cached_attention.hpp"
#include "lockstep/models/key_value_cache.hpp"

namespace lockstep {

LOCKSTEP_INLINE void KeyValueCache::truncate(std::size_t positions) {
  for (Slots& sequence : batch_) {
    release(sequence, positions);
  }
}

LOCKSTEP_INLINE void KeyValueCache::extend(Slots& sequence, std::size_t count) {
  for (; count > 0; --count) {
    if (free_.empty()) {
      sequence.push_back(static_cast<std::uint32_t>(users_.size()));
      users_.push_back(1);
    } else {
      std::pop_heap(free_.begin(), free_.end(), std::greater{});
      sequence.push_back(free_.back());
      users_[free_.back()] = 1;
      free_.pop_back();
    }
  }
}

LOCKSTEP_INLINE KeyValueCache::Slots KeyValueCache::share(const Slots& sequence) {
  for (const std::uint32_t slot : sequence) {
    ++users_[slot];
  }
  return sequence;
}

LOCKSTEP_INLINE void KeyValueCache::release(Slots& sequence, std::size_t kept) {
  for (; sequence.size() > kept; sequence.pop_back()) {
    if (--users_[sequence.back()] == 0) {
      for (Layer& layer : layers_) {
        if (sequence.back() < layer.states.size()) {
          layer.states[sequence.back()] = {};
        }
      }
      free_.push_back(sequence.back());
      std::push_heap(free_.begin(), free_.end(), std::greater{});
    }
  }
}

LOCKSTEP_INLINE KeyValueCache::Layer& KeyValueCache::next_layer() {
  layers_.resize(std::max(layers_.size(), next_ + 1));
  return layers_[next_++];
}

LOCKSTEP_INLINE Tensor KeyValueCache::attend(const Tensor& queries, const Tensor& keys,
                                             const Tensor& values, const AttentionOptions& options,
                                             std::size_t window) {
  const std::size_t size = detail::checked_head_width(queries, keys, values, options);
  const std::size_t tokens = runs_->empty() ? 0 : runs_->back().tokens.end;
  if (queries.size(0) * queries.size(1) != tokens || keys.size(1) != queries.size(1)) {
    detail::fail("attend: this pass has ", tokens, " tokens, but the queries and keys have shapes ",
                 detail::describe(queries.shape()), " and ", detail::describe(keys.shape()));
  }
  Layer& held = next_layer();
  store(keys, held.keys);
  store(values, held.values);

  std::size_t longest = 0;
  for (const detail::CachedRun& run : *runs_) {
    longest = std::max(longest, run.slots.size());
  }
  const detail::AttentionShape shape{
      .batch = 1,
      .queries = tokens,
      .keys = longest,
      .heads = options.heads,
      .key_heads = detail::key_value_heads(options),
      .head_size = size,
      .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(size))),
      .dropout = detail::next_dropout_mask(options.dropout, options.heads * tokens * longest)};
  Tensor out = detail::empty_like(queries);
  dispatch(out.dtype(), [&]<class T>(T) {
    detail::CachedAttention<T>(
        shape, window, detail::split_heads<const T>(shape, {queries, held.keys, held.values}),
        {detail::write<T>(out), out.size(2)})
        .forward(*runs_);
  });
  return out;
}

LOCKSTEP_INLINE void KeyValueCache::store(const Tensor& rows, Tensor& held) const {
  const std::size_t width = rows.size(2);
  if (held.defined() ? held.size(2) != width || held.dtype() != rows.dtype()
                     : slots_in_use() > rows.size(0) * rows.size(1)) {
    detail::fail("this key-value cache was filled by another model, so it cannot take ",
                 rows.dtype(), " keys of shape ", detail::describe(rows.shape()),
                 ". Clear it first");
  }
  if (const std::size_t needed = users_.size(); !held.defined() || held.size(1) < needed) {
    const Tensor larger = Tensor::empty({1, detail::cache_room(needed), width}, rows.dtype());
    if (held.defined()) {
      detail::paste(held, larger, 1, 0);
    }
    held = larger;
  }
  dispatch(rows.dtype(), [&]<class T>(T) {
    const T* from = detail::read<T>(rows);
    T* const to = detail::write<T>(held);
    for (std::size_t run = 0; run < runs_->size() && !detail::dry_run(); ++run) {
      for (const std::uint32_t slot : (*runs_)[run].slots.last((*runs_)[run].tokens.size())) {
        std::copy_n(from, width, to + slot * width);
        from += width;
      }
    }
  });
}

}  // namespace lockstep
