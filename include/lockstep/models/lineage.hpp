#pragma once

// Which token comes before which, for layers that read the past without attention. It serves plain
// rows, packed rows with shared prefixes, and a cache alike.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/kernels/cached_attention.hpp"
#include "lockstep/models/token_places.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep::detail {

class Lineage {
 public:
  /// `x` is [batch, time, width], with all the tokens of the pass.
  Lineage(const TokenPlaces& places, const Tensor& x);

  /// Null without a cache.
  const std::vector<CachedRun>* runs() const { return cache_ != nullptr ? cache_->runs_ : nullptr; }

  /// The rows that tokens read: `x`, or with a cache all its slots, now with `x` among them.
  Tensor remember(const Tensor& x) const;

  /// int32 [tokens, count]: the rows of each token's last `count` ancestors, which end with itself.
  /// Those before the start of its document are -1.
  Tensor ancestors(std::size_t count) const;

  /// The recurrent state with which each run starts in the layer that was last remembered. It is
  /// undefined if the cache has none for that prefix.
  std::vector<Tensor> take_states() const;
  void keep_states(const std::vector<Tensor>& states) const;

 private:
  KeyValueCache* cache_;
  Tensor packed_;
  std::size_t tokens_;
  std::size_t time_;
};

/// A depthwise causal convolution within each document. `weight` is [width, 1, taps].
Tensor short_convolution(const Tensor& x, const Tensor& weight, const TokenPlaces& places);

/// The same as a layer, with the parameters of PyTorch's `Conv1d`.
class ShortConvolution : public Module {
 public:
  ShortConvolution(std::size_t width, std::size_t taps, bool with_bias)
      : weight_(add_parameter("weight", scaled_by_fan_in({width, 1, taps}, taps))),
        bias_(add_parameter("bias", with_bias ? scaled_by_fan_in({width}, taps) : Parameter())) {}

  Tensor convolve(const Tensor& x, const TokenPlaces& places) const {
    const Tensor sums = short_convolution(x, weight_, places);
    return bias_.defined() ? sums + bias_ : sums;
  }

 private:
  Parameter& weight_;
  Parameter& bias_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/lineage.ipp"
#endif
