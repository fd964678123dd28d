#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/token_places.hpp"

namespace lockstep {

LOCKSTEP_INLINE Tensor TokenPlaces::positions(std::size_t time) const {
  if (packed_.defined()) {
    return packed_;
  }
  Tensor counted = Tensor::empty({time}, DType::int32);
  const std::span<std::int32_t> numbers = counted.mutable_values<std::int32_t>();
  std::iota(numbers.begin(), numbers.end(), static_cast<std::int32_t>(first()));
  return counted;
}

LOCKSTEP_INLINE Tensor TokenPlaces::attend(const Tensor& queries, const Tensor& keys,
                                           const Tensor& values, AttentionOptions options,
                                           std::size_t window) const {
  ++*calls_;
  options.first_keys = first_keys(queries, options, window);
  return cache_ == nullptr ? causal_attention(queries, keys, values, options)
                           : cache_->attend(queries, keys, values, options);
}

LOCKSTEP_INLINE Tensor TokenPlaces::attend(const Tensor& joined, AttentionOptions options,
                                           std::size_t window) const {
  if (cache_ == nullptr) {
    ++*calls_;
    options.first_keys = first_keys(joined, options, window);
    return causal_attention(joined, options);
  }
  const std::size_t shared = detail::key_value_heads(options);
  const std::size_t width = detail::head_width(joined, options.heads + 2 * shared);
  const auto heads = [&](std::size_t from, std::size_t count) {
    return slice(joined, 2, from * width, (from + count) * width);
  };
  return attend(heads(0, options.heads), heads(options.heads, shared),
                heads(options.heads + shared, shared), options, window);
}

LOCKSTEP_INLINE Tensor TokenPlaces::first_keys(const Tensor& x, const AttentionOptions& options,
                                               std::size_t window) const {
  if (options.first_keys.defined()) {
    detail::fail("TokenPlaces::attend sets first_keys itself. Give it a window instead");
  }
  const std::size_t time = x.size(1);
  if (!packed_.defined() && (window == 0 || first() + time <= window)) {
    return {};
  }
  Tensor keys =
      Tensor::empty(packed_.defined() ? packed_.shape() : Shape{x.size(0), time}, DType::int32);
  const std::span<std::int32_t> out = keys.mutable_values<std::int32_t>();
  const std::int32_t* const within = detail::read<std::int32_t>(packed_);
  for (std::size_t token = 0; token < out.size(); ++token) {
    const std::size_t own = first() + token % time;
    const std::size_t before = within == nullptr ? own : static_cast<std::size_t>(within[token]);
    out[token] =
        static_cast<std::int32_t>(own - (window == 0 ? before : std::min(before, window - 1)));
  }
  return keys;
}

namespace detail {

LOCKSTEP_INLINE Tensor checked_positions(const Tensor& positions, const Tensor& ids,
                                         std::size_t limit) {
  if (positions.shape() != ids.shape()) {
    fail("loss: the ids have shape ", describe(ids.shape()), ", but the positions have ",
         describe(positions.shape()));
  }
  Tensor checked = checked_indices("loss", "position", positions, limit);
  const std::span<const std::int32_t> all = checked.values<std::int32_t>();
  const std::size_t time = ids.size(1);
  for (std::size_t token = 0; token < all.size(); ++token) {
    if (all[token] != 0 && (token % time == 0 || all[token] != all[token - 1] + 1)) {
      fail("loss: token ", token % time, " of row ", token / time, " has position ", all[token],
           ", but positions start at 0 in each row, and then count up or start again at 0");
    }
  }
  return checked;
}

}  // namespace detail

}  // namespace lockstep
