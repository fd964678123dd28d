#pragma once

// LayerNorm and RMSNorm, which is LayerNorm with the mean taken to be zero. Backward measures each
// row again while it is in the cache, so forward has nothing to save but its input.

#include <algorithm>
#include <cstddef>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/matrix.hpp"

namespace lockstep::detail {

template <class T>
void norm_forward(const Normalization<T>& norm, T* output) {
  parallel_ranges("norm", norm.rows, 2 * norm.width,
                  [&](Range rows) { kernels<T>().normalize(norm, rows, output); });
}

/// The weight's and the bias's gradients are sums over rows. Each task makes its own, and those are
/// added in order, so the tasks must follow from the shape alone.
template <class T>
void norm_backward(const Normalization<T>& norm, const T* output_grad, GradientOut<T> input_grad,
                   GradientOut<T> weight_grad, GradientOut<T> bias_grad) {
  const std::size_t length =
      std::max({std::size_t{8}, ceil_div(norm.rows, 128), 4096 / (norm.width + 1)});
  const std::size_t tasks = ceil_div(norm.rows, length);
  const std::size_t stride = round_up(norm.width, 16);
  const Scratch<T> weight_sums(weight_grad.wanted() ? tasks * stride : 0);
  const Scratch<T> bias_sums(bias_grad.wanted() ? tasks * stride : 0);
  // The three gradients may be one array, of which only the first to be asked for is overwritten.
  weight_grad.start(norm.width);
  bias_grad.start(norm.width);
  parallel_for(
      {.name = "norm backward", .tasks = tasks, .cost = 4 * norm.rows * norm.width},
      [&](PoolTask task) {
        const std::size_t first = task.index * length;
        kernels<T>().normalize_backward(
            norm, {first, std::min(first + length, norm.rows)},
            {.output = output_grad,
             .input = input_grad.data,
             .accumulate = input_grad.accumulate,
             .weight = weight_grad.wanted() ? weight_sums.data() + task.index * stride : nullptr,
             .bias = bias_grad.wanted() ? bias_sums.data() + task.index * stride : nullptr});
      });
  column_sums<T>(tasks, norm.width, {weight_sums.data(), stride}, {weight_grad.data, true});
  column_sums<T>(tasks, norm.width, {bias_sums.data(), stride}, {bias_grad.data, true});
}

}  // namespace lockstep::detail
