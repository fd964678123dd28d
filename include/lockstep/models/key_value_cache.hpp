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
                const AttentionOptions& options) {
    const std::size_t width = detail::checked_head_width(queries, keys, values, options);
    layers_.resize(std::max(layers_.size(), next_ + 1));
    Layer& held = layers_[next_++];
    append(keys, held.keys);
    append(values, held.values);
    return detail::attend({queries.detach(), held.keys, held.values}, size_ + keys.size(1), width,
                          options);
  }

  /// Both are [batch, capacity, key-value heads * head_width].
  struct Layer {
    Tensor keys;
    Tensor values;
  };

  void append(const Tensor& rows, Tensor& held) const {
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

  std::vector<Layer> layers_;
  std::size_t size_ = 0;
  std::size_t next_ = 0;  // The layer that attends next in this pass.
};

}  // namespace lockstep
