#pragma once

// Convolution and pooling of images, which are [batch, channels, height, width].

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lockstep/autograd/ops/reduce.hpp"
#include "lockstep/kernels/image.hpp"

namespace lockstep {

struct ConvolutionOptions {
  std::size_t stride = 1;
  std::size_t padding = 0;  ///< Zeros on each side.
};

struct PoolOptions {
  std::size_t stride = 0;   ///< 0 means the window's size.
  std::size_t padding = 0;  ///< On each side; at most half the window.
};

namespace detail {

inline ImageWindows image_windows(std::string_view op, const Tensor& x, std::size_t height,
                                  std::size_t width, std::size_t stride, std::size_t padding) {
  require_float(op, x);
  if (x.shape().size() != 4 || x.size(2) == 0 || x.size(3) == 0) {
    fail(op, ": images must be [batch, channels, height, width], but the shape is ",
         describe(x.shape()));
  }
  if (height == 0 || width == 0 || stride == 0 || padding > (std::size_t{1} << 31U) ||
      height > x.size(2) + 2 * padding || width > x.size(3) + 2 * padding) {
    fail(op, ": a window of ", height, " x ", width, " with stride ", stride, " and padding ",
         padding, " does not fit images of shape ", describe(x.shape()));
  }
  return {x.size(1), {x.size(2), height, stride, padding}, {x.size(3), width, stride, padding}};
}

/// Pooling treats every channel of every image alike.
inline ImageWindows pool_windows(std::string_view op, const Tensor& x, std::size_t size,
                                 const PoolOptions& options) {
  ImageWindows windows = image_windows(
      op, x, size, size, options.stride == 0 ? size : options.stride, options.padding);
  if (options.padding > size / 2) {
    fail(op, ": a padding of ", options.padding, " is more than half the window of ", size);
  }
  windows.channels *= x.size(0);
  return windows;
}

inline Shape output_shape(const ImageWindows& windows, std::size_t batch, std::size_t channels) {
  return {batch, channels, windows.down.output(), windows.across.output()};
}

}  // namespace detail

/// `weight` is [filters, channels, height, width] and `bias`, if there is one, [filters].
inline Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                     const ConvolutionOptions& options = {}) {
  detail::require_alike("conv2d", x, weight);
  if (weight.shape().size() != 4 || (x.shape().size() == 4 && weight.size(1) != x.size(1))) {
    detail::fail("conv2d: images of shape ", detail::describe(x.shape()),
                 " do not fit a weight of shape ", detail::describe(weight.shape()),
                 ", which is [filters, channels, height, width]");
  }
  const detail::ImageWindows windows = detail::image_windows(
      "conv2d", x, weight.size(2), weight.size(3), options.stride, options.padding);
  const detail::Convolution plan{x.size(0), weight.size(0), windows};
  if (bias.defined()) {
    detail::require_features("conv2d", "bias", bias, plan.filters, x);
  }
  const Tensor out =
      Tensor::empty(detail::output_shape(windows, plan.batch, plan.filters), x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) {
    plan.forward(detail::read<T>(x), detail::read<T>(weight), detail::read<T>(bias),
                 detail::write<T>(out));
  });
  const auto backward = [plan, images = detail::keep_for(weight, x),
                         filters = detail::keep_for(x, weight)](const Tensor& gradient,
                                                                Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      const T* const from = detail::read<T>(gradient);
      const auto to = [&](std::size_t input) {
        return detail::write<T>(detail::accumulator(inputs, input));
      };
      if (inputs.wanted(0)) {
        plan.add_image_gradient(detail::read<T>(filters), from, to(0));
      }
      if (inputs.wanted(1)) {
        plan.add_weight_gradient(detail::read<T>(images), from, to(1));
      }
      if (inputs.wanted(2)) {
        detail::add_unbroadcast(gradient.shape(), from, {plan.filters, 1, 1}, to(2));
      }
    });
  };
  return record(out, {x, weight, bias}, backward);
}

/// The largest element of each `size` x `size` window. Padding is never the largest.
inline Tensor max_pool2d(const Tensor& x, std::size_t size, const PoolOptions& options = {}) {
  const detail::ImageWindows windows = detail::pool_windows("max_pool2d", x, size, options);
  const Tensor places =
      Tensor::empty(detail::output_shape(windows, x.size(0), x.size(1)), DType::int64);
  dispatch(x.dtype(), [&]<class T>(T) {
    windows.find_largest(detail::read<T>(x), detail::write<std::int64_t>(places));
  });
  return detail::pick(x, places);
}

/// The mean of each `size` x `size` window. Padding counts as zeros.
inline Tensor avg_pool2d(const Tensor& x, std::size_t size, const PoolOptions& options = {}) {
  const detail::ImageWindows windows = detail::pool_windows("avg_pool2d", x, size, options);
  const Tensor sums = Tensor::zeros(detail::output_shape(windows, x.size(0), x.size(1)), x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) {
    windows.for_each_pooled(
        [from = detail::read<T>(x), to = detail::write<T>(sums)](
            std::size_t output, std::size_t input) { to[output] += from[input]; });
  });
  const auto backward = [windows](const Tensor& gradient, Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      const T* const from = detail::read<T>(gradient);
      T* const to = detail::write<T>(detail::accumulator(inputs, 0));
      windows.for_each_pooled(
          [=](std::size_t output, std::size_t input) { to[input] += from[output]; });
    });
  };
  return record(sums, {x}, backward) / static_cast<double>(size * size);
}

}  // namespace lockstep
