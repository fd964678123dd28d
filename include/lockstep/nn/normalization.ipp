#pragma once

#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/nn/normalization.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE void ChannelLayer::require_input(std::string_view layer, const Tensor& x,
                                                 bool in_range, std::string_view rest) const {
  if (!in_range || x.size(1) != channels_) {
    fail(layer, ": the input must be [batch, ", channels_, rest, "], but its shape is ",
         describe(x.shape()));
  }
}

LOCKSTEP_INLINE BatchNorm::BatchNorm(std::size_t channels, const Options& options)
    : ChannelLayer(channels, options.affine),
      running_mean(track(options, "running_mean", Tensor::zeros({channels}))),
      running_var(track(options, "running_var", Tensor::full({channels}, 1))),
      num_batches_tracked(track(options, "num_batches_tracked", Tensor::zeros({}, DType::int64))),
      options_(options) {
  checked_probability("BatchNorm's momentum", options.momentum);
}

LOCKSTEP_INLINE Tensor BatchNorm::normalise(std::string_view layer, const Tensor& x) {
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

LOCKSTEP_INLINE Tensor& BatchNorm::track(const Options& options, const char* name,
                                         const Tensor& first) {
  return options.track_running_stats ? add_buffer(name, first) : untracked_;
}

}  // namespace detail

LOCKSTEP_INLINE Tensor BatchNorm1d::forward(const Tensor& x) {
  const std::size_t rank = x.shape().size();
  require_input("BatchNorm1d", x, rank == 2 || rank == 3, ", and perhaps length");
  return normalise("BatchNorm1d", x);
}

LOCKSTEP_INLINE Tensor BatchNorm2d::forward(const Tensor& x) {
  require_input("BatchNorm2d", x, x.shape().size() == 4, ", height, width");
  return normalise("BatchNorm2d", x);
}

LOCKSTEP_INLINE GroupNorm::GroupNorm(std::size_t groups, std::size_t channels,
                                     const Options& options)
    : ChannelLayer(channels, options.affine), groups_(groups), eps_(options.eps) {
  detail::group_size("GroupNorm", channels, groups);
}

LOCKSTEP_INLINE Tensor GroupNorm::forward(const Tensor& x) {
  require_input("GroupNorm", x, x.shape().size() >= 2, ", ...");
  return group_norm(x, groups_, weight, bias, eps_);
}

}  // namespace lockstep
