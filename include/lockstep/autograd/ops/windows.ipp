#pragma once

#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/autograd/ops/windows.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void require_images(std::string_view op, const Tensor& x) {
  require_float(op, x);
  if (x.shape().size() != 4 || x.size(2) == 0 || x.size(3) == 0) {
    fail(op, ": images must be [batch, channels, height, width], but the shape is ",
         describe(x.shape()));
  }
}

LOCKSTEP_INLINE void require_sequences(std::string_view op, const Tensor& x) {
  require_float(op, x);
  if (x.shape().size() != 3 || x.size(2) == 0) {
    fail(op, ": sequences must be [batch, channels, length], but the shape is ",
         describe(x.shape()));
  }
}

LOCKSTEP_INLINE std::size_t group_size(std::string_view op, std::size_t channels,
                                       std::size_t groups) {
  if (groups == 0 || channels % groups != 0) {
    fail(op, ": ", channels, " channels do not divide into ", groups, " groups");
  }
  return channels / groups;
}

LOCKSTEP_INLINE bool fit_window(Slide& slide) {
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

LOCKSTEP_INLINE std::pair<Slide, Slide> image_slides(std::string_view op, const Tensor& x,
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

LOCKSTEP_INLINE Slide sequence_slide(std::string_view op, const Tensor& x, std::size_t size,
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

}  // namespace lockstep::detail
