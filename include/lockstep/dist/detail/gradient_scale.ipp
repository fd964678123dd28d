#pragma once

#include <cmath>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/gradient_scale.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE GradientScale GradientScale::next(double total_weight, bool half_grads) const {
  GradientScale fresh;
  fresh.loss_scale_ = loss_scale_;
  // The factor is a power of two, so it loses no precision. It does not depend on the world size.
  fresh.cast_ = half_grads ? std::ldexp(loss_scale_.scale, -std::ilogb(total_weight)) : 1;
  fresh.from_mean_ = total_weight * fresh.cast_;
  return fresh;
}

LOCKSTEP_INLINE double GradientScale::clip(const Parameter& parameter) const {
  const double* const found = clips_.find(&state_of(parameter));
  return found != nullptr ? *found : 1;
}

LOCKSTEP_INLINE void GradientScale::add_clip(const Parameter& parameter, double factor) {
  clips_.get_or_add(&state_of(parameter), 1) *= factor;
}

LOCKSTEP_INLINE void GradientScale::report(bool overflowed) {
  if (!overflowed_.has_value() || (overflowed && !*overflowed_)) {
    loss_scale_.update(overflowed);
    overflowed_ = overflowed;
  }
}

}  // namespace lockstep::detail
