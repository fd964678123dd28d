#pragma once

// Layers that normalise [batch, channels, ...] by channel.

#include <cstddef>
#include <string_view>

#include "lockstep/autograd/ops/channel_norm.hpp"
#include "lockstep/autograd/ops/random.hpp"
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
                     std::string_view rest) const {
    if (!in_range || x.size(1) != channels_) {
      fail(layer, ": the input must be [batch, ", channels_, rest, "], but its shape is ",
           describe(x.shape()));
    }
  }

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
  BatchNorm(std::size_t channels, const Options& options)
      : ChannelLayer(channels, options.affine),
        running_mean(track(options, "running_mean", Tensor::zeros({channels}))),
        running_var(track(options, "running_var", Tensor::full({channels}, 1))),
        num_batches_tracked(track(options, "num_batches_tracked", Tensor::zeros({}, DType::int64))),
        options_(options) {
    checked_probability("BatchNorm's momentum", options.momentum);
  }

  Tensor normalise(std::string_view layer, const Tensor& x) {
    ChannelNorm plan = plan_channel_norm(layer, x, 0, weight, bias, options_.eps);
    const bool tracked = options_.track_running_stats;
    if (tracked) {
      require_alike(layer, x, running_mean);
    }
    if (tracked && !training()) {
      plan.measured = false;
      return channel_norm(plan, x, weight, bias, running_mean.copy(), running_var.copy());
    }
    if (plan.count() < 2) {
      fail(layer, " cannot measure a variance from an input of shape ", describe(x.shape()),
           ". Every micro-batch, the last one too, needs more than one value for each channel");
    }
    const Tensor means = Tensor::empty({plan.channels}, x.dtype());
    const Tensor variances = empty_like(means);
    Tensor out = channel_norm(plan, x, weight, bias, means, variances);
    if (tracked) {
      const double share = options_.momentum;
      update_buffer(running_mean, means, 1 - share, share);
      update_buffer(running_var, variances, 1 - share, share * plan.count() / (plan.count() - 1));
      update_buffer(num_batches_tracked, Tensor::full({}, 1), 1, 1);
    }
    return out;
  }

 private:
  Tensor& track(const Options& options, const char* name, const Tensor& first) {
    return options.track_running_stats ? add_buffer(name, first) : untracked_;
  }

  Options options_;
};

}  // namespace detail

/// For [batch, channels] or [batch, channels, length]. Training uses the statistics of the
/// micro-batch, and eval mode the running ones, which are updated in micro-batch order.
class BatchNorm1d : public detail::BatchNorm {
 public:
  explicit BatchNorm1d(std::size_t channels, const Options& options = {})
      : BatchNorm(channels, options) {}

  Tensor forward(const Tensor& x) override {
    const std::size_t rank = x.shape().size();
    require_input("BatchNorm1d", x, rank == 2 || rank == 3, ", and perhaps length");
    return normalise("BatchNorm1d", x);
  }
};

/// The same for [batch, channels, height, width].
class BatchNorm2d : public detail::BatchNorm {
 public:
  explicit BatchNorm2d(std::size_t channels, const Options& options = {})
      : BatchNorm(channels, options) {}

  Tensor forward(const Tensor& x) override {
    require_input("BatchNorm2d", x, x.shape().size() == 4, ", height, width");
    return normalise("BatchNorm2d", x);
  }
};

/// For [batch, channels, ...]. Each sample is normalised alone, so the micro-batch does not matter.
class GroupNorm : public detail::ChannelLayer {
 public:
  using Options = GroupNormOptions;

  GroupNorm(std::size_t groups, std::size_t channels, const Options& options = {})
      : ChannelLayer(channels, options.affine), groups_(groups), eps_(options.eps) {
    detail::group_size("GroupNorm", channels, groups);
  }

  Tensor forward(const Tensor& x) override {
    require_input("GroupNorm", x, x.shape().size() >= 2, ", ...");
    return group_norm(x, groups_, weight, bias, eps_);
  }

 private:
  std::size_t groups_;
  double eps_;
};

}  // namespace lockstep
