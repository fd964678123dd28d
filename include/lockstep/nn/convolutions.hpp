#pragma once

// More layers for sequences, [batch, channels, length], and for images.

#include <cstddef>
#include <utility>

#include "lockstep/autograd/ops/convolutions.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep {

/// [batch, in, length] to [batch, out, ...], through windows of `size`.
class Conv1d : public Module {
 public:
  using Options = ConvolutionOptions;

  Conv1d(std::size_t in, std::size_t out, std::size_t size, Options options = {},
         bool with_bias = true)
      : weight(add_parameter("weight",
                             detail::filter_bank("Conv1d", out, in, options.groups, {size}))),
        bias(add_parameter("bias", detail::filter_bias(with_bias, out, weight))),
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
      : weight(add_parameter("weight", detail::filter_bank("ConvTranspose2d", in, out,
                                                           options.groups, {size, size}))),
        bias(add_parameter("bias", detail::filter_bias(with_bias, out, weight))),
        options_(options) {}

  Tensor forward(const Tensor& x) override { return conv_transpose2d(x, weight, bias, options_); }

  Parameter& weight;  ///< [in, out / groups, size, size]
  Parameter& bias;    ///< [out], or undefined

 private:
  Options options_;
};

namespace detail {

template <Tensor (*Pool)(const Tensor&, std::size_t, const PoolOptions&)>
class Pool1d : public Module {
 public:
  using Options = PoolOptions;

  explicit Pool1d(std::size_t size, Options options = {}) : size_(size), options_(options) {}

  Tensor forward(const Tensor& x) override { return Pool(x, size_, options_); }

 private:
  std::size_t size_;
  Options options_;
};

template <Tensor (*Pool)(const Tensor&, std::size_t)>
class AdaptivePool1d : public Module {
 public:
  explicit AdaptivePool1d(std::size_t length) : length_(length) {}

  Tensor forward(const Tensor& x) override { return Pool(x, length_); }

 private:
  std::size_t length_;
};

template <Tensor (*Pool)(const Tensor&, std::size_t, std::size_t)>
class AdaptivePool2d : public Module {
 public:
  explicit AdaptivePool2d(std::size_t side) : AdaptivePool2d(side, side) {}
  AdaptivePool2d(std::size_t height, std::size_t width) : height_(height), width_(width) {}

  Tensor forward(const Tensor& x) override { return Pool(x, height_, width_); }

 private:
  std::size_t height_;
  std::size_t width_;
};

}  // namespace detail

using MaxPool1d = detail::Pool1d<max_pool1d>;
using AvgPool1d = detail::Pool1d<avg_pool1d>;
using AdaptiveMaxPool1d = detail::AdaptivePool1d<adaptive_max_pool1d>;
using AdaptiveAvgPool1d = detail::AdaptivePool1d<adaptive_avg_pool1d>;
using AdaptiveMaxPool2d = detail::AdaptivePool2d<adaptive_max_pool2d>;
using AdaptiveAvgPool2d = detail::AdaptivePool2d<adaptive_avg_pool2d>;

/// The reverse of `Flatten`: [batch, n] to [batch, shape...].
class Unflatten : public Module {
 public:
  explicit Unflatten(Shape shape) : shape_(std::move(shape)) {}

  Tensor forward(const Tensor& x) override {
    Shape shape = shape_;
    shape.insert(shape.begin(), x.size(0));
    return reshape(x, std::move(shape));
  }

 private:
  Shape shape_;
};

}  // namespace lockstep
