#pragma once

// LayerNorm and RMSNorm, which is LayerNorm with the mean taken to be zero. Backward measures each
// row again while it is in the cache, so forward has nothing to save but its input.

#include <array>
#include <cmath>
#include <cstddef>

#include "lockstep/core/range.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

template <class T>
struct Normalization {
  std::size_t rows = 0;
  std::size_t width = 0;
  const T* input = nullptr;   ///< [rows, width]
  const T* weight = nullptr;  ///< [width]
  const T* bias = nullptr;    ///< [width], or null
  double epsilon = 0;
  bool centred = true;  ///< False for RMSNorm.
};

/// A row is normalised as (x - mean) * gain.
template <class T>
struct RowStatistics {
  T mean = 0;
  T gain = 0;

  Vec<T> normalised(Vec<T> x) const { return (x - mean) * gain; }
};

/// Calls `visit(row, RowStatistics)` on each row. Measuring one is a long chain of dependent steps,
/// so a few are measured together for the processor to overlap.
template <class T, class Visit>
void for_each_measured_row(const Normalization<T>& norm, const Visit& visit) {
  constexpr std::size_t together = 8;
  const auto width = static_cast<T>(norm.width);
  for_each_window({0, norm.rows}, together, [&](Range rows) {
    const Strided<const T> x{norm.input + rows.begin * norm.width, norm.width};
    std::array<RowStatistics<T>, together> statistics{};
    for (std::size_t row = 0; norm.centred && row < rows.size(); ++row) {
      Vec<T> total{};
      along_row<T>(norm.width, [&](auto at) { total += at.read(x.row(row)); });
      statistics[row].mean = sum_lanes(total) / width;
    }
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const T mean = statistics[row].mean;
      Vec<T> squares{};
      along_row<T>(norm.width, [&](auto at) {
        const Vec<T> deviation = at.read(x.row(row), mean) - mean;
        squares = fma(deviation, deviation, squares);
      });
      const T variance = sum_lanes(squares) / width;
      statistics[row].gain = 1 / std::sqrt(variance + static_cast<T>(norm.epsilon));
    }
    for (std::size_t row = 0; row < rows.size(); ++row) {
      visit(rows.begin + row, statistics[row]);
    }
  });
}

template <class T>
[[LOCKSTEP_DETAIL_ONE_COPY, gnu::flatten]] void norm_forward(Normalization<T> norm, T* output) {
  for_each_measured_row(norm, [=](std::size_t row, RowStatistics<T> statistics) {
    const T* const x = norm.input + row * norm.width;
    T* const y = output + row * norm.width;
    along_row<T>(norm.width, [=](auto at) {
      const Vec<T> bias = norm.bias != nullptr ? at.read(norm.bias) : Vec<T>{};
      at.write(y, fma(statistics.normalised(at.read(x)), at.read(norm.weight), bias));
    });
  });
}

/// With n the normalised row and g = dy * weight, dx = gain * (g - mean(g) - n * mean(g * n)).
template <class T>
[[LOCKSTEP_DETAIL_ONE_COPY, gnu::flatten]] void norm_backward(Normalization<T> norm,
                                                              const T* output_grad,
                                                              GradientOut<T> input_grad,
                                                              GradientOut<T> weight_grad,
                                                              GradientOut<T> bias_grad) {
  weight_grad.start(norm.width);
  bias_grad.start(norm.width);
  const auto width = static_cast<T>(norm.width);
  for_each_measured_row(norm, [=](std::size_t row, RowStatistics<T> statistics) {
    const T* const x = norm.input + row * norm.width;
    const T* const dy = output_grad + row * norm.width;
    Vec<T> total{};
    Vec<T> weighted{};
    along_row<T>(norm.width, [&](auto at) {
      const Vec<T> n = statistics.normalised(at.read(x, statistics.mean));
      const Vec<T> upstream = at.read(dy);
      const Vec<T> g = upstream * at.read(norm.weight);
      total += g;
      weighted = fma(g, n, weighted);
      if (weight_grad.wanted()) {
        at.write(weight_grad.data, fma(upstream, n, at.read(weight_grad.data)));
      }
      if (bias_grad.wanted()) {
        at.write(bias_grad.data, upstream + at.read(bias_grad.data));
      }
    });
    if (!input_grad.wanted()) {
      return;
    }
    const T shift = norm.centred ? sum_lanes(total) / width : 0;
    const T tilt = sum_lanes(weighted) / width;
    T* const dx = input_grad.data + row * norm.width;
    along_row<T>(norm.width, [=](auto at) {
      const Vec<T> g = at.read(dy) * at.read(norm.weight);
      const Vec<T> slope = (g - shift - statistics.normalised(at.read(x)) * tilt) * statistics.gain;
      at.write(dx, input_grad.accumulate ? at.read(dx) + slope : slope);
    });
  });
}

}  // namespace lockstep::detail
