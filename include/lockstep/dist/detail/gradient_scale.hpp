#pragma once

// The factors that multiply a gradient between backward and the update, in order:
//
//   cast     on each micro-batch's gradient, before it is rounded to 16 bits; otherwise 1
//   to_mean  on the sum of those, to undo `cast` and to divide by the step's total weight
//   clip     on the mean, by parameter, from `clip_grad_norm`
//
// The optimizer applies the last two as it reads the sum, which saves two passes over it.

#include <optional>

#include "lockstep/core/light/lookup.hpp"
#include "lockstep/nn/parameter.hpp"
#include "lockstep/optim/loss_scale.hpp"

namespace lockstep::detail {

class GradientScale {
 public:
  /// The factors for a new step, whose micro-batches weigh `total_weight` together.
  GradientScale next(double total_weight, bool half_grads) const;

  double cast() const { return cast_; }
  double to_mean() const { return 1 / from_mean_; }
  double from_mean() const { return from_mean_; }

  double clip(const Parameter& parameter) const;
  void add_clip(const Parameter& parameter, double factor);

  LossScale& loss_scale() { return loss_scale_; }

  /// Updates the dynamic loss scale. If several optimizers report on one step, it counts at most
  /// once as finite, and at most once as an overflow.
  void report(bool overflowed);

 private:
  LossScale loss_scale_;
  double cast_ = 1;
  double from_mean_ = 1;
  PointerMap<double> clips_;
  std::optional<bool> overflowed_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/gradient_scale.ipp"
#endif
