#pragma once

// Every factor that a gradient meets between backward and the update, in their order:
//
//   cast     on each micro-batch's gradient, before it is rounded to 16 bits; otherwise 1
//   to_mean  on the sum of those, to undo `cast` and to divide by the step's total weight
//   clip     on the mean, by parameter, from `clip_grad_norm`
//
// The optimizer applies the last two as it reads the sum, which saves two passes over it.

#include <cmath>
#include <optional>

#include "lockstep/core/light/lookup.hpp"
#include "lockstep/nn/parameter.hpp"
#include "lockstep/optim/loss_scale.hpp"

namespace lockstep::detail {

class GradientScale {
 public:
  /// The factors for a new step, whose micro-batches weigh `total_weight` together.
  GradientScale next(double total_weight, bool half_grads) const {
    GradientScale fresh;
    fresh.loss_scale_ = loss_scale_;
    // A power of two, so it costs no precision; and the same at any world size.
    fresh.cast_ = half_grads ? std::ldexp(loss_scale_.scale, -std::ilogb(total_weight)) : 1;
    fresh.from_mean_ = total_weight * fresh.cast_;
    return fresh;
  }

  double cast() const { return cast_; }
  double to_mean() const { return 1 / from_mean_; }
  double from_mean() const { return from_mean_; }

  double clip(const Parameter& parameter) const {
    const double* const found = clips_.find(&state_of(parameter));
    return found != nullptr ? *found : 1;
  }
  void add_clip(const Parameter& parameter, double factor) {
    clips_.get_or_add(&state_of(parameter), 1) *= factor;
  }

  LossScale& loss_scale() { return loss_scale_; }

  /// Adapts the loss scale for the next step. However many optimizers report on this one, it counts
  /// as clean at most once, and as an overflow at most once.
  void report(bool overflowed) {
    if (!overflowed_.has_value() || (overflowed && !*overflowed_)) {
      loss_scale_.update(overflowed);
      overflowed_ = overflowed;
    }
  }

 private:
  LossScale loss_scale_;
  double cast_ = 1;
  double from_mean_ = 1;
  PointerMap<double> clips_;
  std::optional<bool> overflowed_;
};

}  // namespace lockstep::detail
