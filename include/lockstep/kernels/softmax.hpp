#pragma once

// Softmax, its logarithm and cross-entropy, along rows. An output may be one of the inputs.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/core/error.hpp"
#include "lockstep/core/pool.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/matrix.hpp"

namespace lockstep::detail {

template <class T, bool Logarithm = false>
void softmax_forward(std::size_t rows, std::size_t width, const T* x, T* y) {
  parallel_ranges("softmax", rows, 3 * width, [&](Range part) {
    const std::size_t start = part.begin * width;
    kernels<T>().softmax(Logarithm, part.size(), width, x + start, y + start);
  });
}

template <class T, bool Logarithm = false>
void softmax_backward(std::size_t rows, std::size_t width, const T* y, const T* dy, T* dx) {
  parallel_ranges("softmax backward", rows, 3 * width, [&](Range part) {
    const std::size_t start = part.begin * width;
    kernels<T>().softmax_backward(Logarithm, part.size(), width, y + start, dy + start, dx + start);
  });
}

template <class T>
void log_softmax_forward(std::size_t rows, std::size_t width, const T* x, T* y) {
  softmax_forward<T, true>(rows, width, x, y);
}

template <class T>
void log_softmax_backward(std::size_t rows, std::size_t width, const T* y, const T* dy, T* dx) {
  softmax_backward<T, true>(rows, width, y, dy, dx);
}

/// Returns the loss summed over the rows whose target is not `ignored`. Unless `gradient` is empty,
/// it receives that sum's gradient: the probabilities less 1 at the target, or 0 in an ignored row.
/// Unless `each` is null, it receives each row's loss.
template <class T>
double cross_entropy_rows(std::size_t classes, Strided<const T> logits,
                          std::span<const std::int32_t> targets, std::int64_t ignored,
                          Strided<T> gradient, double* each = nullptr) {
  for (const std::int32_t target : targets) {
    if (target != ignored && (target < 0 || static_cast<std::size_t>(target) >= classes)) {
      fail("cross_entropy: target ", target, " is out of range for ", classes,
           " classes, and is not the ignored index ", ignored);
    }
  }
  const CrossEntropy<T> loss{classes, logits, targets.data(), ignored, gradient};
  const Scratch<double> losses(targets.size());
  parallel_ranges("cross-entropy", targets.size(), 3 * classes,
                  [&](Range rows) { kernels<T>().cross_entropy(loss, rows, losses.data()); });
  if (each != nullptr && !dry_run()) {
    std::copy_n(losses.data(), targets.size(), each);
  }
  return dry_run() ? 0 : kernels<double>().sum(losses.data(), targets.size());
}

}  // namespace lockstep::detail
