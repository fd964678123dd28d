#pragma once

// Where the tokens of one pass lie: after those in a cache, or in documents packed into rows.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/models/key_value_cache.hpp"

namespace lockstep::detail {

struct TokenPlaces {
  KeyValueCache* cache = nullptr;
  Tensor positions{};  ///< int32 [batch, time], within each document. Undefined if not packed.

  /// The position of each row's first token.
  std::size_t first() const { return cache == nullptr ? 0 : cache->size(); }

  /// The first key that each of `ids` attends to, or nothing if that is 0 for all of them. A token
  /// sees the last `window` tokens of its document, or all of them if `window` is 0.
  Tensor first_keys(const Tensor& ids, std::size_t window) const {
    const std::size_t time = ids.size(1);
    if (!positions.defined() && (window == 0 || first() + time <= window)) {
      return {};
    }
    Tensor keys = Tensor::empty(ids.shape(), DType::int32);
    const std::span<std::int32_t> out = keys.mutable_values<std::int32_t>();
    const std::int32_t* const within = read<std::int32_t>(positions);
    for (std::size_t token = 0; token < out.size(); ++token) {
      const std::size_t own = first() + token % time;
      const std::size_t before = within == nullptr ? own : static_cast<std::size_t>(within[token]);
      out[token] =
          static_cast<std::int32_t>(own - (window == 0 ? before : std::min(before, window - 1)));
    }
    return keys;
  }
};

/// An int32 copy of the `positions` of packed `ids`, checked against a model's `limit`.
inline Tensor checked_positions(const Tensor& positions, const Tensor& ids, std::size_t limit) {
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

}  // namespace lockstep::detail
