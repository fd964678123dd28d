#pragma once

// Pooling of images and sequences, by windows of a given size or to a given size.

#include <cstddef>

#include "lockstep/autograd/ops/reshape.hpp"
#include "lockstep/autograd/ops/windows.hpp"

namespace lockstep {

struct PoolOptions {
  std::size_t stride = 0;   ///< 0 means the window's size.
  std::size_t padding = 0;  ///< On each side; at most half the window.
};

/// The largest element of each `size` x `size` window. Padding is never the largest.
Tensor max_pool2d(const Tensor& x, std::size_t size, const PoolOptions& options = {});

/// The mean of each `size` x `size` window. Padding counts as zeros.
Tensor avg_pool2d(const Tensor& x, std::size_t size, const PoolOptions& options = {});

// lockstep/nn.hpp makes these public.
namespace detail::nn_only {

Tensor max_pool1d(const Tensor& x, std::size_t size, const PoolOptions& options = {});
Tensor avg_pool1d(const Tensor& x, std::size_t size, const PoolOptions& options = {});

/// Images of any size to `height` x `width`, by the means of almost equal windows.
Tensor adaptive_avg_pool2d(const Tensor& x, std::size_t height, std::size_t width);

Tensor adaptive_max_pool2d(const Tensor& x, std::size_t height, std::size_t width);
Tensor adaptive_avg_pool1d(const Tensor& x, std::size_t length);
Tensor adaptive_max_pool1d(const Tensor& x, std::size_t length);

}  // namespace detail::nn_only
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/pooling.ipp"
#endif
