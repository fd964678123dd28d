#pragma once

// Convolution and pooling of images, which are [batch, channels, height, width].

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/autograd/ops/reduce.hpp"
#include "lockstep/kernels/convolution.hpp"
#include "lockstep/kernels/pooling.hpp"

namespace lockstep {

struct ConvolutionOptions {
  std::size_t stride = 1;
  std::size_t padding = 0;   ///< Zeros on each side.
  std::size_t dilation = 1;  ///< The distance between the inputs that a window reads.
  std::size_t groups = 1;    ///< Each group of filters reads only its own group of channels.
};

struct PoolOptions {
  std::size_t stride = 0;   ///< 0 means the window's size.
  std::size_t padding = 0;  ///< On each side; at most half the window.
};

namespace detail {

/// Above any real size, stride or padding, and low enough that their products cannot overflow.
inline constexpr std::size_t image_limit = std::size_t{1} << 31U;

inline void require_images(std::string_view op, const Tensor& x) {
  require_float(op, x);
  if (x.shape().size() != 4 || x.size(2) == 0 || x.size(3) == 0) {
    fail(op, ": images must be [batch, channels, height, width], but the shape is ",
         describe(x.shape()));
  }
}

/// The size of one of `groups` equal groups.
inline std::size_t group_size(std::string_view op, std::size_t channels, std::size_t groups) {
  if (groups == 0 || channels % groups != 0) {
    fail(op, ": ", channels, " channels do not divide into ", groups, " groups");
  }
  return channels / groups;
}

/// Sets `slide.output`, and tells whether the window fits.
inline bool fit_window(Slide& slide) {
  for (const std::size_t size : {slide.window, slide.stride, slide.dilation, slide.padding + 1}) {
    if (size == 0 || size > image_limit) {
      return false;
    }
  }
  const std::size_t span = (slide.window - 1) * slide.dilation + 1;
  const std::size_t padded = slide.input + 2 * slide.padding;
  slide.output = (padded - span) / slide.stride + 1;
  return span <= padded;
}

/// How a window of `height` x `width` slides down and across the images `x`.
inline std::pair<Slide, Slide> image_slides(std::string_view op, const Tensor& x,
                                            std::size_t height, std::size_t width,
                                            const ConvolutionOptions& options) {
  require_images(op, x);
  Slide down{x.size(2), 0, height, options.stride, options.padding, options.dilation};
  Slide across{x.size(3), 0, width, options.stride, options.padding, options.dilation};
  if (!fit_window(down) || !fit_window(across)) {
    fail(op, ": a window of ", height, " x ", width, " with stride ", options.stride, ", padding ",
         options.padding, " and dilation ", options.dilation, " does not fit images of shape ",
         describe(x.shape()));
  }
  return {down, across};
}

/// Convolves `x` into an output of `shape`. Only `plan` says how the tensors are laid out.
inline Tensor convolve(std::string_view op, const Convolution& plan, const Tensor& x,
                       const Tensor& weight, const Tensor& bias, Shape shape) {
  if (bias.defined()) {
    require_features(op, "bias", bias, weight.size(0), x);
  }
  if (weight.numel() == 0) {  // With no channel or no filter, every sum is empty.
    Shape column(shape.size() - 1, 1);
    column[0] = weight.size(0);
    const Tensor zeros = Tensor::zeros(std::move(shape), x.dtype()) + sum(weight);
    return bias.defined() ? zeros + reshape(bias, column) : zeros;
  }
  const Tensor out = Tensor::empty(std::move(shape), x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) {
    plan.forward(read<T>(x), read<T>(weight), read<T>(bias), write<T>(out));
  });
  const auto backward = [plan, images = keep_for(weight, x), filters = keep_for(x, weight),
                         input_shape = x.shape()](const Tensor& gradient, Gradients& inputs) {
    const Tensor image_grad =
        inputs.wanted(0) ? Tensor::empty(input_shape, gradient.dtype()) : Tensor();
    dispatch(gradient.dtype(), [&]<class T>(T) {
      plan.backward(read<T>(images), read<T>(filters), read<T>(gradient), write<T>(image_grad),
                    gradient_out<T>(inputs, 1));
      if (inputs.wanted(2)) {
        add_unbroadcast({plan.batch, gradient.size(1), plan.places()}, read<T>(gradient),
                        {gradient.size(1), 1}, write<T>(accumulator(inputs, 2)));
      }
    });
    inputs.add(0, image_grad);
  };
  return record(out, {x, weight, bias}, backward);
}

/// The inputs under each window.
inline std::vector<Range> pooled_ranges(std::string_view op, const Slide& slide) {
  if (slide.padding > slide.window / 2) {
    fail(op, ": a padding of ", slide.padding, " is more than half the window of ", slide.window);
  }
  std::vector<Range> windows(slide.output);
  for (std::size_t place = 0; place < slide.output; ++place) {
    windows[place] = within({place * slide.stride, place * slide.stride + slide.window},
                            {slide.padding, slide.padding + slide.input});
  }
  return windows;
}

inline Pooling pool_windows(std::string_view op, const Tensor& x, std::size_t size,
                            const PoolOptions& options) {
  const std::size_t stride = options.stride == 0 ? size : options.stride;
  const auto [down, across] = image_slides(op, x, size, size, {stride, options.padding});
  return {.planes = x.size(0) * x.size(1),
          .height = down.input,
          .width = across.input,
          .rows = pooled_ranges(op, down),
          .columns = pooled_ranges(op, across),
          .divisor = size * size};
}

inline Shape pooled_shape(const Pooling& pooling, const Tensor& x) {
  return {x.size(0), x.size(1), pooling.rows.size(), pooling.columns.size()};
}

inline Tensor pool_largest(const Pooling& pooling, const Tensor& x) {
  if (pooling.height * pooling.width > image_limit) {
    fail("max pooling takes at most 2^31 pixels a channel, but the shape is ", describe(x.shape()));
  }
  const Tensor out = Tensor::empty(pooled_shape(pooling, x), x.dtype());
  const Tensor places = Tensor::empty(out.shape(), DType::int32);
  dispatch(x.dtype(), [&]<class T>(T) {
    pooling.largest(read<T>(x), write<T>(out), write<std::int32_t>(places));
  });
  return record(out, {x}, [pooling, places](const Tensor& gradient, Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      pooling.largest_backward(read<T>(gradient), read<std::int32_t>(places),
                               gradient_out<T>(inputs, 0));
    });
  });
}

inline Tensor pool_mean(const Pooling& pooling, const Tensor& x) {
  const Tensor out = Tensor::empty(pooled_shape(pooling, x), x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) { pooling.mean(read<T>(x), write<T>(out)); });
  return record(out, {x}, [pooling](const Tensor& gradient, Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      pooling.mean_backward(read<T>(gradient), gradient_out<T>(inputs, 0));
    });
  });
}

}  // namespace detail

/// `weight` is [filters, channels / groups, height, width] and `bias`, if there is one, [filters].
inline Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                     const ConvolutionOptions& options = {}) {
  detail::require_alike("conv2d", x, weight);
  detail::require_images("conv2d", x);
  const std::size_t channels = detail::group_size("conv2d", x.size(1), options.groups);
  if (weight.shape().size() != 4 || weight.size(1) != channels) {
    detail::fail("conv2d: images of shape ", detail::describe(x.shape()),
                 " do not fit a weight of shape ", detail::describe(weight.shape()),
                 ", which is [filters, channels / groups, height, width]");
  }
  const std::size_t filters = detail::group_size("conv2d", weight.size(0), options.groups);
  const auto [down, across] =
      detail::image_slides("conv2d", x, weight.size(2), weight.size(3), options);
  return detail::convolve("conv2d", {x.size(0), options.groups, channels, filters, down, across}, x,
                          weight, bias, {x.size(0), weight.size(0), down.output, across.output});
}

/// The largest element of each `size` x `size` window. Padding is never the largest.
inline Tensor max_pool2d(const Tensor& x, std::size_t size, const PoolOptions& options = {}) {
  return detail::pool_largest(detail::pool_windows("max_pool2d", x, size, options), x);
}

/// The mean of each `size` x `size` window. Padding counts as zeros.
inline Tensor avg_pool2d(const Tensor& x, std::size_t size, const PoolOptions& options = {}) {
  return detail::pool_mean(detail::pool_windows("avg_pool2d", x, size, options), x);
}

}  // namespace lockstep
