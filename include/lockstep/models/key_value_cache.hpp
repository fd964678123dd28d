#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lockstep/autograd/ops.hpp"

namespace lockstep {

/// The keys and values of the tokens that a model has read, so that the next costs one position.
/// It starts empty, and serves one model and one batch of sequences until it is cleared.
class KeyValueCache {
 public:
  KeyValueCache() = default;
  // Copies would share their tensors, and overwrite each other's positions.
  KeyValueCache(KeyValueCache&&) = default;
  KeyValueCache& operator=(KeyValueCache&&) = default;

  /// How many positions it holds.
  std::size_t size() const { return layers_.empty() ? 0 : size_; }
  void clear() { *this = {}; }
  /// Forgets all but the first `positions`.
  void truncate(std::size_t positions) { size_ = std::min(size_, positions); }

 private:
  friend class LanguageModel;
  friend class TokenPlaces;

  /// `causal_attention` of a layer's new positions over all its positions. Every pass calls it in
  /// the same order, which is what tells the layers and their slices apart.
  Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
                const AttentionOptions& options);

  /// Both are [batch, capacity, key-value heads * head_width].
  struct Layer {
    Tensor keys;
    Tensor values;
  };

  void append(const Tensor& rows, Tensor& held) const;

  std::vector<Layer> layers_;
  std::size_t size_ = 0;
  std::size_t next_ = 0;  // The layer that attends next in this pass.
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/key_value_cache.ipp"
#endif
