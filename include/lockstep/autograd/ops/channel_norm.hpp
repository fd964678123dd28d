#pragma once

// Norms of [batch, channels, ...] that scale and shift by channel.

#include <cstddef>
#include <string_view>

#include "lockstep/autograd/ops/windows.hpp"
#include "lockstep/kernels/channel_norm.hpp"

namespace lockstep {
namespace detail {

/// Checks the operands of a norm whose `groups` are 0 for BatchNorm.
ChannelNorm plan_channel_norm(std::string_view op, const Tensor& x, std::size_t groups,
                              const Tensor& weight, const Tensor& bias, double epsilon);

/// `means` and `variances` are written if the plan measures them, and are kept for backward.
Tensor channel_norm(const ChannelNorm& plan, const Tensor& x, const Tensor& weight,
                    const Tensor& bias, const Tensor& means, const Tensor& variances);

}  // namespace detail

/// Gives each of a sample's `groups` of channels mean 0 and variance 1, then applies `weight` and
/// `bias`, which are [channels] or undefined.
Tensor group_norm(const Tensor& x, std::size_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/channel_norm.ipp"
#endif
