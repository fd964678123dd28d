#pragma once

// Convolutional layers for images and sequences.

#include <cstddef>
#include <string_view>
#include <utility>

#include "lockstep/autograd/ops/convolutions.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep {
namespace detail {

/// A convolution's weight, [filters, channels / groups, window...].
inline Parameter filter_bank(std::string_view layer, std::size_t filters, std::size_t channels,
                             std::size_t groups, Shape window) {
  group_size(layer, filters, groups);
  window.insert(window.begin(), group_size(layer, channels, groups));
  const std::size_t fan_in = element_count(window);
  window.insert(window.begin(), filters);
  return scaled_by_fan_in(std::move(window), fan_in);
}

inline Parameter filter_bias(bool wanted, std::size_t count, const Parameter& weight) {
  return wanted ? scaled_by_fan_in({count}, DimSplit(weight.shape(), 0).inner) : Parameter();
}

}  // namespace detail

/// [batch, in, height, width] to [batch, out, ...], through windows of `size` x `size`.
class Conv2d : public Module {
 public:
  using Options = ConvolutionOptions;

  Conv2d(std::size_t in, std::size_t out, std::size_t size, Options options = {},
         bool with_bias = true)
      : weight(add_parameter("weight",
                             detail::filter_bank("Conv2d", out, in, options.groups, {size, size}))),
        bias(add_parameter("bias", detail::filter_bias(with_bias, out, weight))),
        options_(options) {}

  Tensor forward(const Tensor& x) override { return conv2d(x, weight, bias, options_); }

  Parameter& weight;  ///< [out, in / groups, size, size]
  Parameter& bias;    ///< [out], or undefined

 private:
  Options options_;
};

// lockstep/nn.hpp makes these public.
namespace detail::nn_only {

/// [batch, in, length] to [batch, out, ...], through windows of `size`.
class Conv1d : public Module {
 public:
  using Options = ConvolutionOptions;

  Conv1d(std::size_t in, std::size_t out, std::size_t size, Options options = {},
         bool with_bias = true)
      : weight(add_parameter("weight", filter_bank("Conv1d", out, in, options.groups, {size}))),
        bias(add_parameter("bias", filter_bias(with_bias, out, weight))),
        options_(options) {}

  Tensor forward(const Tensor& x) override { return conv1d(x, weight, bias, options_); }

  Parameter& weight;  ///< [out, in / groups, size]
  Parameter& bias;    ///< [out], or undefined

 private:
  Options options_;
};

/// A side of n becomes (n - 1) * stride - 2 * padding + dilation * (size - 1) + output_padding + 1.
class ConvTranspose2d : public Module {
 public:
  using Options = ConvTransposeOptions;

  ConvTranspose2d(std::size_t in, std::size_t out, std::size_t size, Options options = {},
                  bool with_bias = true)
      : weight(add_parameter(
            "weight", filter_bank("ConvTranspose2d", in, out, options.groups, {size, size}))),
        bias(add_parameter("bias", filter_bias(with_bias, out, weight))),
        options_(options) {}

  Tensor forward(const Tensor& x) override { return conv_transpose2d(x, weight, bias, options_); }

  Parameter& weight;  ///< [in, out / groups, size, size]
  Parameter& bias;    ///< [out], or undefined

 private:
  Options options_;
};

}  // namespace detail::nn_only
}  // namespace lockstep
