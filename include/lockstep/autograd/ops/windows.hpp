#pragma once

// How a window slides over images, which are [batch, channels, height, width], and over sequences,
// which are [batch, channels, length]. Convolution and pooling share it.

#include <cstddef>
#include <string_view>
#include <utility>

#include "lockstep/autograd/tensor.hpp"
#include "lockstep/kernels/image.hpp"

namespace lockstep {

struct ConvolutionOptions {
  std::size_t stride = 1;
  std::size_t padding = 0;   ///< Zeros on each side.
  std::size_t dilation = 1;  ///< The distance between the inputs that a window reads.
  std::size_t groups = 1;    ///< Each group of filters reads only its own group of channels.
};

namespace detail {

/// Above any real size, stride or padding, and low enough that their products cannot overflow.
inline constexpr std::size_t image_limit = std::size_t{1} << 31U;

void require_images(std::string_view op, const Tensor& x);
void require_sequences(std::string_view op, const Tensor& x);

/// The size of one of `groups` equal groups.
std::size_t group_size(std::string_view op, std::size_t channels, std::size_t groups);

/// Sets `slide.output`, and tells whether the window fits.
bool fit_window(Slide& slide);

/// How a window of `height` x `width` slides down and across the images `x`.
std::pair<Slide, Slide> image_slides(std::string_view op, const Tensor& x, std::size_t height,
                                     std::size_t width, const ConvolutionOptions& options);

Slide sequence_slide(std::string_view op, const Tensor& x, std::size_t size,
                     const ConvolutionOptions& options);

}  // namespace detail

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/windows.ipp"
#endif
