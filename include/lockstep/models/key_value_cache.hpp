#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/autograd/ops.hpp"

namespace lockstep {
namespace detail {

struct CachedRun;
class Generator;
class Lineage;

/// The tokens that a cache makes room for when it needs `tokens`. While it is small it doubles, so
/// that it is seldom copied, and later it grows by a quarter.
constexpr std::size_t cache_room(std::size_t tokens) {
  return tokens + std::max(tokens / 4, std::min<std::size_t>(tokens, 2048)) + 16;
}

}  // namespace detail

/// The keys and values of the tokens that a model has read, so that the next costs one position.
/// It starts empty, and serves one model and one batch of sequences until it is cleared.
class KeyValueCache {
 public:
  KeyValueCache() = default;
  // Copies would share their tensors, and overwrite each other's positions.
  KeyValueCache(KeyValueCache&&) = default;
  KeyValueCache& operator=(KeyValueCache&&) = default;

  /// How many positions it holds.
  std::size_t size() const { return batch_.empty() ? 0 : batch_.front().size(); }
  void clear() { *this = {}; }
  /// Forgets all but the first `positions`.
  void truncate(std::size_t positions);

 private:
  friend class LanguageModel;
  friend class TokenPlaces;
  friend class detail::Generator;
  friend class detail::Lineage;

  /// A slot holds one token's keys and values in every layer. A sequence has a slot for each of its
  /// positions, and sequences that start alike can share those.
  using Slots = std::vector<std::uint32_t>;

  std::size_t slots_in_use() const { return users_.size() - free_.size(); }

  /// Appends `count` unused slots, for the next pass to fill.
  void extend(Slots& sequence, std::size_t count);
  /// A sequence that starts with these slots.
  Slots share(const Slots& sequence);
  /// Gives up all but the first `kept`.
  void release(Slots& sequence, std::size_t kept = 0);

  /// Stores a layer's new keys and values, and attends over each run's sequence. Every pass calls
  /// it in the same order, which is what tells the layers and their slices apart.
  Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
                const AttentionOptions& options, std::size_t window);

  void store(const Tensor& rows, Tensor& held) const;

  /// Both are [1, capacity, key-value heads * head_width].
  struct Layer {
    Tensor keys;
    Tensor values;
    std::vector<Tensor> states;  ///< Of a recurrent layer, after the slots at which runs ended.
  };

  Layer& next_layer();

  std::vector<Layer> layers_;
  std::vector<std::size_t> users_;  // Of each slot.
  Slots free_;                      // A heap, lowest first, so a lone sequence's are consecutive.
  std::vector<Slots> batch_;        // The sequences of `next_logits`.

  // Of the current pass.
  const std::vector<detail::CachedRun>* runs_ = nullptr;
  std::size_t next_ = 0;  // The layer that attends next.
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/key_value_cache.ipp"
#endif
