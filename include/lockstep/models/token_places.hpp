#pragma once

// Where the tokens of one pass lie: after those in a cache, or in documents packed into rows.

#include <cstddef>
#include <memory>
#include <utility>

#include "lockstep/models/key_value_cache.hpp"

namespace lockstep {

/// Attention that goes through this serves training, packed rows and generation alike.
class TokenPlaces {
 public:
  /// `packed` is int32 [batch, time]: each token's position within its document.
  explicit TokenPlaces(Tensor packed = {}) : packed_(std::move(packed)) {}
  explicit TokenPlaces(KeyValueCache& cache) : cache_(&cache) {}

  /// The positions of a pass over `time` tokens: int32 [time], or [batch, time] if they are packed.
  Tensor positions(std::size_t time) const;

  /// `causal_attention` within each token's document, including the tokens in the cache. With a
  /// `window`, a token sees only that many tokens, itself among them.
  Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
                AttentionOptions options, std::size_t window = 0) const;

  /// The same for queries, keys and values side by side in one tensor.
  Tensor attend(const Tensor& joined, AttentionOptions options, std::size_t window = 0) const;

 private:
  friend class LanguageModel;
  friend class Rotary;

  /// Whether plain causal attention over one pass's tokens would be wrong.
  bool needs_attend() const { return cache_ != nullptr || packed_.defined(); }

  /// The position of each row's first token.
  std::size_t first() const { return cache_ == nullptr ? 0 : cache_->size(); }

  /// The first key that each token of `x` attends to, or nothing if that is 0 for all of them.
  Tensor first_keys(const Tensor& x, const AttentionOptions& options, std::size_t window) const;

  KeyValueCache* cache_ = nullptr;
  Tensor packed_;
  // Counts the calls of `attend`, on this and on its copies.
  std::shared_ptr<std::size_t> calls_ = std::make_shared<std::size_t>(0);
};

namespace detail {

/// An int32 copy of the `positions` of packed `ids`, checked against a model's `limit`.
Tensor checked_positions(const Tensor& positions, const Tensor& ids, std::size_t limit);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/token_places.ipp"
#endif
