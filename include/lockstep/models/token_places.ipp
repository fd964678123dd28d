#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/token_tree.hpp"
#include "lockstep/models/token_places.hpp"

namespace lockstep {

LOCKSTEP_INLINE TokenPlaces::TokenPlaces(const Tensor& packed) : packed_(packed) {
  if (!packed.defined()) {
    return;
  }
  const std::span<const std::int32_t> all = packed.values<std::int32_t>();
  const std::size_t time = packed.size(1);
  bool shares = false;
  for (std::size_t token = 0; token < all.size(); ++token) {
    const std::int32_t next = token % time == 0 ? 0 : all[token - 1] + 1;
    if (all[token] < 0 || all[token] > next) {
      detail::fail("token ", token % time, " of row ", token / time, " has position ", all[token],
                   ", but positions start at 0 in each row, and rise by at most 1");
    }
    shares = shares || (all[token] != 0 && all[token] != next);
  }
  if (shares) {
    std::vector<std::int32_t> tokens(all.size());
    std::iota(tokens.begin(), tokens.end(), 0);
    attend_as_tree(tokens);
  }
}

LOCKSTEP_INLINE Tensor TokenPlaces::positions(std::size_t time) const {
  if (packed_.defined()) {
    return packed_;
  }
  Tensor counted = Tensor::empty({time}, DType::int32);
  const std::span<std::int32_t> numbers = counted.mutable_values<std::int32_t>();
  std::iota(numbers.begin(), numbers.end(), 0);
  return counted;
}

LOCKSTEP_INLINE Tensor TokenPlaces::needed(const Tensor& x) const {
  return needed_.tokens.defined()
             ? embedding(needed_.tokens, reshape(x, {packed_.numel(), x.size(-1)}))
             : x;
}

LOCKSTEP_INLINE Tensor TokenPlaces::attend(const Tensor& queries, const Tensor& keys,
                                           const Tensor& values, AttentionOptions options,
                                           std::size_t window) const {
  count_call(options);
  if (tree_) {
    return tree_attention_({queries, keys, values}, tree_, options, window);
  }
  if (cache_ != nullptr) {
    return cache_->attend(queries, keys, values, options, window);
  }
  options.first_keys = first_keys(queries, window);
  return causal_attention(queries, keys, values, options);
}

LOCKSTEP_INLINE Tensor TokenPlaces::attend(const Tensor& joined, AttentionOptions options,
                                           std::size_t window) const {
  if (cache_ == nullptr && !needed_.tokens.defined()) {
    count_call(options);
    if (tree_) {
      return tree_attention_({joined}, tree_, options, window);
    }
    options.first_keys = first_keys(joined, window);
    return causal_attention(joined, options);
  }
  const std::size_t shared = detail::key_value_heads(options);
  const std::size_t width = detail::head_width(joined, options.heads + 2 * shared);
  const auto heads = [&](std::size_t from, std::size_t count) {
    return slice(joined, 2, from * width, (from + count) * width);
  };
  return attend(needed(heads(0, options.heads)), heads(options.heads, shared),
                heads(options.heads + shared, shared), options, window);
}

LOCKSTEP_INLINE void TokenPlaces::count_call(const AttentionOptions& options) const {
  if (options.first_keys.defined()) {
    detail::fail("TokenPlaces::attend sets first_keys itself. Give it a window instead");
  }
  ++*calls_;
}

LOCKSTEP_INLINE Tensor TokenPlaces::first_keys(const Tensor& x, std::size_t window) const {
  const std::size_t time = x.size(1);
  if (!packed_.defined() && (window == 0 || time <= window)) {
    return {};
  }
  Tensor keys =
      Tensor::empty(packed_.defined() ? packed_.shape() : Shape{x.size(0), time}, DType::int32);
  const std::span<std::int32_t> out = keys.mutable_values<std::int32_t>();
  const std::int32_t* const within = detail::read<std::int32_t>(packed_);
  for (std::size_t token = 0; token < out.size(); ++token) {
    const std::size_t own = token % time;
    const std::size_t before = within == nullptr ? own : static_cast<std::size_t>(within[token]);
    out[token] =
        static_cast<std::int32_t>(own - (window == 0 ? before : std::min(before, window - 1)));
  }
  return keys;
}

LOCKSTEP_INLINE const Tensor& TokenPlaces::packed_of(const Tensor& x) const {
  const Tensor& few = needed_.positions;
  return few.defined() && x.numel() == few.numel() * x.size(-1) ? few : packed_;
}

LOCKSTEP_INLINE void TokenPlaces::skip_uncounted(const Tensor& targets) {
  const std::span<const std::int32_t> all = targets.values<std::int32_t>();
  const std::span<const std::int32_t> all_positions = packed_.values<std::int32_t>();
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> own_positions;
  std::vector<std::int32_t> numbers(all.size());
  for (std::size_t token = 0; token < all.size(); ++token) {
    if (all[token] != ignored_index) {
      numbers[token] = static_cast<std::int32_t>(tokens.size());
      tokens.push_back(static_cast<std::int32_t>(token));
      own_positions.push_back(all_positions[token]);
    }
  }
  if (tokens.empty() || 8 * tokens.size() > 7 * all.size()) {
    return;
  }
  auto last = std::make_shared<TokenPlaces>(*this);
  const Shape shape{1, tokens.size()};
  last->needed_ = {{shape, tokens}, {shape, own_positions}, {packed_.shape(), numbers}};
  last->attend_as_tree(tokens);
  last_ = std::move(last);
}

LOCKSTEP_INLINE Tensor TokenPlaces::all_tokens(const Tensor& x) const {
  if (!needed_.tokens.defined()) {
    return x;
  }
  if (x.shape() != Shape{1, needed_.tokens.numel(), x.size(-1)}) {
    detail::fail("the last block returned shape ", detail::describe(x.shape()), ", but under ",
                 "DecoderParts::skips_uncounted it must return only the ", needed_.tokens.numel(),
                 " tokens of places.needed");
  }
  return embedding(needed_.numbers, reshape(x, {x.size(1), x.size(2)}));
}

LOCKSTEP_INLINE void TokenPlaces::attend_as_tree(std::span<const std::int32_t> queries) {
  tree_ = std::make_shared<const detail::TokenTree>(packed_.values<std::int32_t>(), queries);
  tree_attention_ = &detail::tree_attention;
}

}  // namespace lockstep
