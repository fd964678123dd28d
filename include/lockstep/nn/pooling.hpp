#pragma once

// Pooling layers for images and sequences.

#include <cstddef>

#include "lockstep/autograd/ops/pooling.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {
namespace detail {

template <Tensor (*Pool)(const Tensor&, std::size_t, const PoolOptions&)>
class WindowPool : public Module {
 public:
  using Options = PoolOptions;

  explicit WindowPool(std::size_t size, Options options = {}) : size_(size), options_(options) {}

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

using MaxPool2d = detail::WindowPool<max_pool2d>;
using AvgPool2d = detail::WindowPool<avg_pool2d>;

// lockstep/nn.hpp makes these public.
namespace detail::nn_only {

using MaxPool1d = WindowPool<max_pool1d>;
using AvgPool1d = WindowPool<avg_pool1d>;
using AdaptiveMaxPool1d = AdaptivePool1d<adaptive_max_pool1d>;
using AdaptiveAvgPool1d = AdaptivePool1d<adaptive_avg_pool1d>;
using AdaptiveMaxPool2d = AdaptivePool2d<adaptive_max_pool2d>;
using AdaptiveAvgPool2d = AdaptivePool2d<adaptive_avg_pool2d>;

}  // namespace detail::nn_only
}  // namespace lockstep
