#pragma once

#include <algorithm>
#include <string_view>
#include <utility>

#include "lockstep/autograd/ops/convolutions.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/convolution.hpp"

namespace lockstep {

namespace detail {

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

}  // namespace detail

LOCKSTEP_INLINE Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const ConvolutionOptions& options) {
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

namespace detail {

namespace nn_only {

LOCKSTEP_INLINE Slide transposed_slide(std::size_t length, std::size_t window,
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

LOCKSTEP_INLINE Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const ConvolutionOptions& options) {
  require_alike("conv1d", x, weight);
  require_sequences("conv1d", x);
  const std::size_t channels = group_size("conv1d", x.size(1), options.groups);
  if (weight.shape().size() != 3 || weight.size(1) != channels) {
    fail("conv1d: sequences of shape ", describe(x.shape()), " do not fit a weight of shape ",
         describe(weight.shape()), ", which is [filters, channels / groups, size]");
  }
  const std::size_t filters = group_size("conv1d", weight.size(0), options.groups);
  const Slide along = sequence_slide("conv1d", x, weight.size(2), options);
  return convolve("conv1d", {x.size(0), options.groups, channels, filters, {}, along}, x, weight,
                  bias, {x.size(0), weight.size(0), along.output});
}

LOCKSTEP_INLINE Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                        const ConvTransposeOptions& options) {
  constexpr std::string_view op = "conv_transpose2d";
  require_alike(op, x, weight);
  require_images(op, x);
  if (weight.shape().size() != 4 || weight.size(0) != x.size(1) || weight.numel() == 0) {
    fail(op, ": images of shape ", describe(x.shape()), " do not fit a weight of shape ",
         describe(weight.shape()), ", which is [in, out / groups, height, width]");
  }
  if (options.output_padding >= std::max(options.stride, options.dilation)) {
    fail(op, ": an output_padding of ", options.output_padding,
         " must be below the stride or the dilation");
  }
  const Convolution plan{x.size(0),
                         options.groups,
                         weight.size(1),
                         group_size(op, x.size(1), options.groups),
                         transposed_slide(x.size(2), weight.size(2), options),
                         transposed_slide(x.size(3), weight.size(3), options)};
  const std::size_t channels = plan.groups * plan.channels;
  if (bias.defined()) {
    require_features(op, "bias", bias, channels, x);
  }
  // The plan's maps are this op's input, and its images the output.
  const Tensor out =
      Tensor::empty({plan.batch, channels, plan.down.input, plan.across.input}, x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) {
    plan.backward<T>(nullptr, read<T>(weight), read<T>(x), write<T>(out), {});
  });
  const auto backward = [plan, maps = keep_for(weight, x), shape = x.shape(),
                         filters = keep_for(x, weight)](const Tensor& gradient, Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      const T* const images = read<T>(gradient);
      if (inputs.wanted(1)) {
        plan.backward<T>(images, nullptr, read<T>(maps), nullptr, gradient_out<T>(inputs, 1));
      }
      if (inputs.wanted(0)) {
        const Tensor result = Tensor::empty(shape, gradient.dtype());
        plan.forward<T>(images, read<T>(filters), nullptr, write<T>(result));
        inputs.add(0, result);
      }
    });
  };
  const Tensor unbiased = record(out, {x, weight}, backward);
  return bias.defined() ? unbiased + reshape(bias, {channels, 1, 1}) : unbiased;
}

}  // namespace nn_only

}  // namespace detail

}  // namespace lockstep
