#pragma once

#include <algorithm>
#include <cstddef>
#include <numbers>

#include "lockstep/kernels/math.hpp"

namespace lockstep {

/// A learning rate for each step: a linear rise to `lr`, then half a cosine down to `min_lr`. It
/// has no state, so a resumed run needs only its step number: `optimizer.set_lr(schedule(step))`.
struct Schedule {
  double lr = 1e-3;
  double min_lr = 0;
  std::size_t warmup = 0;  ///< Steps of the rise. It may be longer than the run.
  std::size_t steps = 0;   ///< Where the fall ends. With 0 there is none: the rate stays at `lr`.

  /// The rate for `step`, counted from 0.
  double operator()(std::size_t step) const {
    if (step < warmup) {
      return lr * static_cast<double>(step + 1) / static_cast<double>(warmup);
    }
    if (steps <= warmup) {
      return lr;
    }
    const double done =
        static_cast<double>(std::min(step, steps) - warmup) / static_cast<double>(steps - warmup);
    const double left = (1 + detail::portable::cos(std::numbers::pi * done)) / 2;
    return min_lr + detail::unfused((lr - min_lr) * left);
  }
};

}  // namespace lockstep
