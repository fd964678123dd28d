#pragma once

// Softmax, its logarithm and cross-entropy, along rows. An output may be one of the inputs.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "lockstep/core/error.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/vec.hpp"
#include "lockstep/kernels/vec_math.hpp"

namespace lockstep::detail {

template <class T>
inline constexpr T minus_infinity = -std::numeric_limits<T>::infinity();

template <class T>
T row_max(std::size_t width, const T* x) {
  Vec<T> top = splat(minus_infinity<T>);
  along_row<T>(width, [&](auto at) { top = max(top, at.read(x, minus_infinity<T>)); });
  return max_lanes(top);
}

/// Returns the sum of e^(x - top), and leaves its terms in `terms` unless that is null.
template <class T>
T sum_exponentials(std::size_t width, const T* x, T top, T* terms) {
  Vec<T> total{};
  along_row<T>(width, [&](auto at) {
    const Vec<T> term = exp(at.read(x, minus_infinity<T>) - top);
    total += term;
    if (terms != nullptr) {
      at.write(terms, term);
    }
  });
  return sum_lanes(total);
}

template <class T>
void scale_row(std::size_t width, T factor, T* x) {
  along_row<T>(width, [=](auto at) { at.write(x, at.read(x) * factor); });
}

template <class T>
T dot_rows(std::size_t width, const T* left, const T* right) {
  Vec<T> total{};
  along_row<T>(width, [&](auto at) { total = fma(at.read(left), at.read(right), total); });
  return sum_lanes(total);
}

template <class T>
void softmax_forward(std::size_t rows, std::size_t width, const T* x, T* y) {
  for (std::size_t row = 0; row < rows; ++row, x += width, y += width) {
    scale_row(width, 1 / sum_exponentials(width, x, row_max(width, x), y), y);
  }
}

template <class T>
void softmax_backward(std::size_t rows, std::size_t width, const T* y, const T* dy, T* dx) {
  for (std::size_t row = 0; row < rows; ++row, y += width, dy += width, dx += width) {
    const T mean = dot_rows(width, y, dy);
    along_row<T>(width, [=](auto at) { at.write(dx, at.read(y) * (at.read(dy) - mean)); });
  }
}

template <class T>
void log_softmax_forward(std::size_t rows, std::size_t width, const T* x, T* y) {
  for (std::size_t row = 0; row < rows; ++row, x += width, y += width) {
    const T top = row_max(width, x);
    const T log_total = std::log(sum_exponentials<T>(width, x, top, nullptr));
    along_row<T>(width, [=](auto at) { at.write(y, at.read(x) - top - log_total); });
  }
}

template <class T>
void log_softmax_backward(std::size_t rows, std::size_t width, const T* y, const T* dy, T* dx) {
  for (std::size_t row = 0; row < rows; ++row, y += width, dy += width, dx += width) {
    Vec<T> totals{};
    along_row<T>(width, [&](auto at) { totals += at.read(dy); });
    const T total = sum_lanes(totals);
    along_row<T>(width, [=](auto at) { at.write(dx, at.read(dy) - exp(at.read(y)) * total); });
  }
}

/// Returns the loss summed over the rows whose target is not `ignored`. Unless `gradient` is empty,
/// it receives that sum's gradient: the probabilities less 1 at the target, or 0 in an ignored row.
template <class T, class Index>
double cross_entropy_rows(std::size_t classes, Strided<const T> logits,
                          std::span<const Index> targets, std::int64_t ignored,
                          Strided<T> gradient) {
  double loss = 0;
  for (std::size_t row = 0; row < targets.size(); ++row) {
    const T* const x = logits.row(row);
    T* const dx = gradient.data != nullptr ? gradient.row(row) : nullptr;
    const auto target = static_cast<std::int64_t>(targets[row]);
    if (target == ignored) {
      std::fill_n(dx, dx != nullptr ? classes : 0, T{0});
      continue;
    }
    if (target < 0 || static_cast<std::size_t>(target) >= classes) {
      fail("cross_entropy: target ", target, " is out of range for ", classes,
           " classes, and is not the ignored index ", ignored);
    }
    const T top = row_max(classes, x);
    const double margin = double{top} - x[target];
    const T total = sum_exponentials(classes, x, top, dx);
    loss += margin + std::log(double{total});
    if (dx != nullptr) {
      scale_row(classes, 1 / total, dx);
      dx[target] -= 1;
    }
  }
  return loss;
}

}  // namespace lockstep::detail
