#pragma once

// Where the tokens of one pass lie: after those in a cache, or in documents packed into rows,
// which may share prefixes.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "lockstep/autograd/ops/tree_attention.hpp"
#include "lockstep/models/key_value_cache.hpp"

namespace lockstep {

/// Attention that goes through this serves training, packed rows and generation alike.
class TokenPlaces {
 public:
  TokenPlaces() = default;
  /// `packed` is int32 [batch, time]: each token's position, as `LanguageModel::loss` takes them.
  explicit TokenPlaces(const Tensor& packed);

  /// The positions of a pass over `time` tokens: int32 [time], or [batch, time] if they are packed
  /// or follow those in a cache.
  Tensor positions(std::size_t time) const;

  /// The tokens of `x`, [batch, time, width], whose output is needed. That is `x` itself, except
  /// under `DecoderParts::skips_uncounted`, where the last block may get [1, fewer, width].
  Tensor needed(const Tensor& x) const;

  /// `causal_attention` within each token's document, including the tokens in the cache. With a
  /// `window`, a token sees only that many tokens, itself among them. The `queries` are those of
  /// the needed tokens, and so is the result.
  Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
                AttentionOptions options, std::size_t window = 0) const;

  /// The same for queries, keys and values side by side in one tensor.
  Tensor attend(const Tensor& joined, AttentionOptions options, std::size_t window = 0) const;

 private:
  friend class DecoderClassifier;
  friend class LanguageModel;
  friend class Rotary;
  friend class detail::Lineage;

  /// For a pass that continues sequences in `cache`, from these positions.
  TokenPlaces(KeyValueCache& cache, const Tensor& positions) : cache_(&cache), packed_(positions) {}

  /// Whether plain causal attention over one pass's tokens would be wrong.
  bool needs_attend() const { return packed_.defined(); }

  void count_call(const AttentionOptions& options) const;

  /// The first key that each token of `x` attends to, or nothing if that is 0 for all of them.
  Tensor first_keys(const Tensor& x, std::size_t window) const;

  /// The packed positions of `x`, which has all the tokens or the needed ones.
  const Tensor& packed_of(const Tensor& x) const;

  /// Makes `last_`, if enough of the int32 `targets` are ignored to repay the copies.
  void skip_uncounted(const Tensor& targets);

  /// Undoes `needed`. A token that is not needed gets the values of one that is.
  Tensor all_tokens(const Tensor& x) const;

  /// From now on only the tokens in `queries` attend, each to its ancestors.
  void attend_as_tree(std::span<const std::int32_t> queries);

  /// All int32.
  struct Needed {
    Tensor tokens;     ///< [1, needed], counted over all rows.
    Tensor positions;  ///< [1, needed]
    Tensor numbers;    ///< [batch, time]: each token's index among the needed ones, or 0.
  };

  KeyValueCache* cache_ = nullptr;
  Tensor packed_;
  Needed needed_;  // Undefined if all tokens are.
  std::shared_ptr<const detail::TokenTree> tree_;
  // Set with the tree, so a program that packs no rows does not compile it.
  decltype(&detail::tree_attention) tree_attention_ = nullptr;
  std::shared_ptr<const TokenPlaces> last_;  // For the last block, if it needs fewer tokens.
  // Counts the calls of `attend`, on this and on its copies.
  std::shared_ptr<std::size_t> calls_ = std::make_shared<std::size_t>(0);
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/token_places.ipp"
#endif
