#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/autograd/ops/pooling.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/pooling.hpp"

namespace lockstep {

namespace detail {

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
  return reshape(x, {x.size(0), x.size(1), 1, x.size(2)});
}

inline Tensor as_sequences(const Tensor& images) {
  return reshape(images, {images.size(0), images.size(1), images.size(3)});
}

inline Pooling sequence_pooling(std::string_view op, const Tensor& x, std::size_t size,
                                const PoolOptions& options) {
  const Slide slide =
      sequence_slide(op, x, size, {options.stride == 0 ? size : options.stride, options.padding});
  return {x.size(0) * x.size(1), 1, x.size(2), {{0, 1}}, pooled_ranges(op, slide), size};
}

}  // namespace detail

LOCKSTEP_INLINE Tensor max_pool2d(const Tensor& x, std::size_t size, const PoolOptions& options) {
  return detail::pool_largest(detail::pool_windows("max_pool2d", x, size, options), x);
}

LOCKSTEP_INLINE Tensor avg_pool2d(const Tensor& x, std::size_t size, const PoolOptions& options) {
  return detail::pool_mean(detail::pool_windows("avg_pool2d", x, size, options), x);
}

namespace detail {

namespace nn_only {

LOCKSTEP_INLINE Tensor max_pool1d(const Tensor& x, std::size_t size, const PoolOptions& options) {
  const Pooling pooling = sequence_pooling("max_pool1d", x, size, options);
  return as_sequences(pool_largest(pooling, as_images("max_pool1d", x)));
}

LOCKSTEP_INLINE Tensor avg_pool1d(const Tensor& x, std::size_t size, const PoolOptions& options) {
  const Pooling pooling = sequence_pooling("avg_pool1d", x, size, options);
  return as_sequences(pool_mean(pooling, as_images("avg_pool1d", x)));
}

LOCKSTEP_INLINE Tensor adaptive_avg_pool2d(const Tensor& x, std::size_t height, std::size_t width) {
  return pool_mean(adaptive_pooling("adaptive_avg_pool2d", x, height, width), x);
}

LOCKSTEP_INLINE Tensor adaptive_max_pool2d(const Tensor& x, std::size_t height, std::size_t width) {
  return pool_largest(adaptive_pooling("adaptive_max_pool2d", x, height, width), x);
}

LOCKSTEP_INLINE Tensor adaptive_avg_pool1d(const Tensor& x, std::size_t length) {
  constexpr std::string_view op = "adaptive_avg_pool1d";
  const Tensor images = as_images(op, x);
  return as_sequences(pool_mean(adaptive_pooling(op, images, 1, length), images));
}

LOCKSTEP_INLINE Tensor adaptive_max_pool1d(const Tensor& x, std::size_t length) {
  constexpr std::string_view op = "adaptive_max_pool1d";
  const Tensor images = as_images(op, x);
  return as_sequences(pool_largest(adaptive_pooling(op, images, 1, length), images));
}

}  // namespace nn_only

}  // namespace detail

}  // namespace lockstep
