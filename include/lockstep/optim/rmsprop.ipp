#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/optim/rmsprop.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE RmsPropRule::Options RmsPropRule::GroupOptions::over(const Options& first) const {
  return {lr.value_or(first.lr),
          alpha.value_or(first.alpha),
          eps.value_or(first.eps),
          weight_decay.value_or(first.weight_decay),
          momentum.value_or(first.momentum),
          centered.value_or(first.centered)};
}

LOCKSTEP_INLINE std::vector<Setting> RmsPropRule::settings(const Options& options) {
  return {{"alpha", options.alpha, 0, 1},
          {"eps", options.eps},
          {"weight_decay", options.weight_decay},
          {"momentum", options.momentum},
          {"centered", options.centered ? 1.0 : 0.0}};
}

LOCKSTEP_INLINE std::vector<Slot> RmsPropRule::slots(const Options& options, const Shape& /*shape*/,
                                                     DType dtype) {
  std::vector<Slot> all{{"mean_square", dtype}, {"momentum", dtype}, {"mean", dtype}};
  all.resize(options.centered ? 3 : (options.momentum > 0 ? 2 : 1));
  return all;
}

}  // namespace lockstep::detail
