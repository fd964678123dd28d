#pragma once

// Layers that normalise [batch, channels, ...] by channel.

#include <cstddef>
#include <string_view>

#include "lockstep/autograd/ops/channel_norm.hpp"
#include "lockstep/autograd/ops/random.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/nn/buffer_updates.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;            ///< The share of each micro-batch in the running statistics.
  bool affine = true;               ///< Whether there is a weight and a bias.
  bool track_running_stats = true;  ///< Without them, eval mode measures its input too.
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

namespace detail {

/// A layer that may have a weight and a bias for each channel.
class ChannelLayer : public Module {
 public:
  Parameter& weight;  ///< [channels], or undefined
  Parameter& bias;

 protected:
  ChannelLayer(std::size_t channels, bool affine)
      : weight(add_parameter("weight",
                             affine ? Parameter({channels}, Init::constant(1)) : Parameter())),
        bias(
            add_parameter("bias", affine ? Parameter({channels}, Init::constant(0)) : Parameter())),
        channels_(channels) {}

  /// Checks the channels of `x`, whose number of dimensions is `in_range`.
  void require_input(std::string_view layer, const Tensor& x, bool in_range,
                     std::string_view rest) const;

 private:
  std::size_t channels_;
};

class BatchNorm : public ChannelLayer {
  Tensor untracked_;  // Stands in for the three buffers if there are none.

 public:
  using Options = BatchNormOptions;

  Tensor& running_mean;
  Tensor& running_var;
  Tensor& num_batches_tracked;

 protected:
  BatchNorm(std::size_t channels, const Options& options);
  Tensor normalise(std::string_view layer, const Tensor& x);

 private:
  Tensor& track(const Options& options, const char* name, const Tensor& first);

  Options options_;
};

}  // namespace detail

/// For [batch, channels] or [batch, channels, length]. Training uses the statistics of the
/// micro-batch, and eval mode the running ones, which are updated in micro-batch order.
class BatchNorm1d : public detail::BatchNorm {
 public:
  explicit BatchNorm1d(std::size_t channels, const Options& options = {})
      : BatchNorm(channels, options) {}

  LOCKSTEP_INLINE Tensor forward(const Tensor& x) override;
};

/// The same for [batch, channels, height, width].
class BatchNorm2d : public detail::BatchNorm {
 public:
  explicit BatchNorm2d(std::size_t channels, const Options& options = {})
      : BatchNorm(channels, options) {}

  LOCKSTEP_INLINE Tensor forward(const Tensor& x) override;
};

/// For [batch, channels, ...]. Each sample is normalised alone, so the micro-batch does not matter.
class GroupNorm : public detail::ChannelLayer {
 public:
  using Options = GroupNormOptions;

  GroupNorm(std::size_t groups, std::size_t channels, const Options& options = {});
  LOCKSTEP_INLINE Tensor forward(const Tensor& x) override;

 private:
  std::size_t groups_;
  double eps_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/normalization.ipp"
#endif
