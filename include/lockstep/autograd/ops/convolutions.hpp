#pragma once

// Convolution and pooling of sequences, which are [batch, channels, length]; transposed
// convolution; and pooling to a given size.

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/autograd/ops/dimensions.hpp"
#include "lockstep/autograd/ops/image.hpp"

namespace lockstep {

struct ConvTransposeOptions {
  std::size_t stride = 1;
  std::size_t padding = 0;         ///< Cropped from each side of the output.
  std::size_t output_padding = 0;  ///< Added to its bottom and right; below stride or dilation.
  std::size_t dilation = 1;
  std::size_t groups = 1;
};

namespace detail {

inline void require_sequences(std::string_view op, const Tensor& x) {
  require_float(op, x);
  if (x.shape().size() != 3 || x.size(2) == 0) {
    fail(op, ": sequences must be [batch, channels, length], but the shape is ",
         describe(x.shape()));
  }
}

inline Slide sequence_slide(std::string_view op, const Tensor& x, std::size_t size,
                            const ConvolutionOptions& options) {
  require_sequences(op, x);
  Slide slide{x.size(2), 0, size, options.stride, options.padding, options.dilation};
  if (!fit_window(slide)) {
    fail(op, ": a window of ", size, " with stride ", options.stride, ", padding ", options.padding,
         " and dilation ", options.dilation, " does not fit sequences of shape ",
         describe(x.shape()));
  }
  return slide;
}

/// The slide of the convolution whose output is `length` long, and whose transpose is wanted.
inline Slide transposed_slide(std::size_t length, std::size_t window,
                              const ConvTransposeOptions& options) {
  Slide slide{0, 0, window, options.stride, options.padding, options.dilation};
  const std::size_t whole =
      (length - 1) * options.stride + (window - 1) * options.dilation + 1 + options.output_padding;
  slide.input = whole - 2 * options.padding;
  if (!fit_window(slide) || whole <= 2 * options.padding) {
    fail("conv_transpose2d: a window of ", window, " with stride ", options.stride, ", padding ",
         options.padding, " and dilation ", options.dilation, " makes nothing of a side of ",
         length);
  }
  slide.output = length;
  return slide;
}

/// `count` windows that together cover `length` elements, and may overlap by one.
inline std::vector<Range> adaptive_windows(std::string_view op, std::size_t length,
                                           std::size_t count) {
  if (count == 0 || count > image_limit) {
    fail(op, ": an output size must be from 1 to 2^31, but it is ", count);
  }
  std::vector<Range> windows(count);
  for (std::size_t index = 0; index < count; ++index) {
    windows[index] = {index * length / count, ceil_div((index + 1) * length, count)};
  }
  return windows;
}

inline Pooling adaptive_pooling(std::string_view op, const Tensor& x, std::size_t height,
                                std::size_t width) {
  require_images(op, x);
  return {x.size(0) * x.size(1), x.size(2), x.size(3), adaptive_windows(op, x.size(2), height),
          adaptive_windows(op, x.size(3), width)};
}

/// Sequences as images of one row.
inline Tensor as_images(std::string_view op, const Tensor& x) {
  require_sequences(op, x);
  return unsqueeze(x, 2);
}

inline Pooling sequence_pooling(std::string_view op, const Tensor& x, std::size_t size,
                                const PoolOptions& options) {
  const Slide slide =
      sequence_slide(op, x, size, {options.stride == 0 ? size : options.stride, options.padding});
  return {x.size(0) * x.size(1), 1, x.size(2), {{0, 1}}, pooled_ranges(op, slide), size};
}

}  // namespace detail

/// `weight` is [filters, channels / groups, size] and `bias`, if there is one, [filters].
inline Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                     const ConvolutionOptions& options = {}) {
  detail::require_alike("conv1d", x, weight);
  detail::require_sequences("conv1d", x);
  const std::size_t channels = detail::group_size("conv1d", x.size(1), options.groups);
  if (weight.shape().size() != 3 || weight.size(1) != channels) {
    detail::fail("conv1d: sequences of shape ", detail::describe(x.shape()),
                 " do not fit a weight of shape ", detail::describe(weight.shape()),
                 ", which is [filters, channels / groups, size]");
  }
  const std::size_t filters = detail::group_size("conv1d", weight.size(0), options.groups);
  const detail::Slide along = detail::sequence_slide("conv1d", x, weight.size(2), options);
  return detail::convolve("conv1d", {x.size(0), options.groups, channels, filters, {}, along}, x,
                          weight, bias, {x.size(0), weight.size(0), along.output});
}

/// The transpose of `conv2d`, which enlarges images. `weight` is [in, out / groups, height, width].
inline Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                               const ConvTransposeOptions& options = {}) {
  constexpr std::string_view op = "conv_transpose2d";
  detail::require_alike(op, x, weight);
  detail::require_images(op, x);
  if (weight.shape().size() != 4 || weight.size(0) != x.size(1) || weight.numel() == 0) {
    detail::fail(op, ": images of shape ", detail::describe(x.shape()),
                 " do not fit a weight of shape ", detail::describe(weight.shape()),
                 ", which is [in, out / groups, height, width]");
  }
  if (options.output_padding >= std::max(options.stride, options.dilation)) {
    detail::fail(op, ": an output_padding of ", options.output_padding,
                 " must be below the stride or the dilation");
  }
  const detail::Convolution plan{x.size(0),
                                 options.groups,
                                 weight.size(1),
                                 detail::group_size(op, x.size(1), options.groups),
                                 detail::transposed_slide(x.size(2), weight.size(2), options),
                                 detail::transposed_slide(x.size(3), weight.size(3), options)};
  const std::size_t channels = plan.groups * plan.channels;
  if (bias.defined()) {
    detail::require_features(op, "bias", bias, channels, x);
  }
  // The plan's maps are this op's input, and its images the output.
  const Tensor out =
      Tensor::empty({plan.batch, channels, plan.down.input, plan.across.input}, x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) {
    plan.backward<T>(nullptr, detail::read<T>(weight), detail::read<T>(x), detail::write<T>(out),
                     {});
  });
  const auto backward = [plan, maps = detail::keep_for(weight, x), shape = x.shape(),
                         filters = detail::keep_for(x, weight)](const Tensor& gradient,
                                                                Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      const T* const images = detail::read<T>(gradient);
      if (inputs.wanted(1)) {
        plan.backward<T>(images, nullptr, detail::read<T>(maps), nullptr,
                         detail::gradient_out<T>(inputs, 1));
      }
      if (inputs.wanted(0)) {
        const Tensor result = Tensor::empty(shape, gradient.dtype());
        plan.forward<T>(images, detail::read<T>(filters), nullptr, detail::write<T>(result));
        inputs.add(0, result);
      }
    });
  };
  const Tensor unbiased = record(out, {x, weight}, backward);
  return bias.defined() ? unbiased + reshape(bias, {channels, 1, 1}) : unbiased;
}

inline Tensor max_pool1d(const Tensor& x, std::size_t size, const PoolOptions& options = {}) {
  const detail::Pooling pooling = detail::sequence_pooling("max_pool1d", x, size, options);
  return squeeze(detail::pool_largest(pooling, unsqueeze(x, 2)), 2);
}

inline Tensor avg_pool1d(const Tensor& x, std::size_t size, const PoolOptions& options = {}) {
  const detail::Pooling pooling = detail::sequence_pooling("avg_pool1d", x, size, options);
  return squeeze(detail::pool_mean(pooling, unsqueeze(x, 2)), 2);
}

/// Images of any size to `height` x `width`, by the means of almost equal windows.
inline Tensor adaptive_avg_pool2d(const Tensor& x, std::size_t height, std::size_t width) {
  return detail::pool_mean(detail::adaptive_pooling("adaptive_avg_pool2d", x, height, width), x);
}

inline Tensor adaptive_max_pool2d(const Tensor& x, std::size_t height, std::size_t width) {
  return detail::pool_largest(detail::adaptive_pooling("adaptive_max_pool2d", x, height, width), x);
}

inline Tensor adaptive_avg_pool1d(const Tensor& x, std::size_t length) {
  constexpr std::string_view op = "adaptive_avg_pool1d";
  const Tensor images = detail::as_images(op, x);
  return squeeze(detail::pool_mean(detail::adaptive_pooling(op, images, 1, length), images), 2);
}

inline Tensor adaptive_max_pool1d(const Tensor& x, std::size_t length) {
  constexpr std::string_view op = "adaptive_max_pool1d";
  const Tensor images = detail::as_images(op, x);
  return squeeze(detail::pool_largest(detail::adaptive_pooling(op, images, 1, length), images), 2);
}

}  // namespace lockstep
