#pragma once

// Convolution of images and sequences, and its transpose.

#include <cstddef>

#include "lockstep/autograd/ops/reduce.hpp"
#include "lockstep/autograd/ops/windows.hpp"

namespace lockstep {

/// `weight` is [filters, channels / groups, height, width] and `bias`, if there is one, [filters].
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvolutionOptions& options = {});

// lockstep/nn.hpp makes these public.
namespace detail::nn_only {

struct ConvTransposeOptions {
  std::size_t stride = 1;
  std::size_t padding = 0;         ///< Cropped from each side of the output.
  std::size_t output_padding = 0;  ///< Added to its bottom and right; below stride or dilation.
  std::size_t dilation = 1;
  std::size_t groups = 1;
};

/// The slide of the convolution whose output is `length` long, and whose transpose is wanted.
Slide transposed_slide(std::size_t length, std::size_t window, const ConvTransposeOptions& options);

/// `weight` is [filters, channels / groups, size] and `bias`, if there is one, [filters].
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvolutionOptions& options = {});

/// The transpose of `conv2d`, which enlarges images. `weight` is [in, out / groups, height, width].
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

}  // namespace detail::nn_only
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/convolutions.ipp"
#endif
