#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/models/key_value_cache.hpp"

namespace lockstep {

LOCKSTEP_INLINE Tensor KeyValueCache::attend(const Tensor& queries, const Tensor& keys,
                                             const Tensor& values,
                                             const AttentionOptions& options) {
  const std::size_t width = detail::checked_head_width(queries, keys, values, options);
  layers_.resize(std::max(layers_.size(), next_ + 1));
  Layer& held = layers_[next_++];
  append(keys, held.keys);
  append(values, held.values);
  return detail::attend({queries.detach(), held.keys, held.values}, size_ + keys.size(1), width,
                        options);
}

LOCKSTEP_INLINE void KeyValueCache::append(const Tensor& rows, Tensor& held) const {
  const std::size_t needed = size_ + rows.size(1);
  if (size_ != 0 && (!held.defined() || held.size(0) != rows.size(0) ||
                     held.size(2) != rows.size(2) || held.dtype() != rows.dtype())) {
    detail::fail("this key-value cache was filled by another model or batch size, so it cannot ",
                 "take ", rows.dtype(), " keys of shape ", detail::describe(rows.shape()),
                 ". Clear it first");
  }
  if (size_ == 0 || held.size(1) < needed) {
    const Tensor larger =
        Tensor::empty({rows.size(0), needed + needed / 4 + 16, rows.size(2)}, rows.dtype());
    if (size_ != 0) {
      detail::paste(held, larger, 1, 0);
    }
    held = larger;
  }
  detail::paste(rows, held, 1, size_);
}

}  // namespace lockstep
