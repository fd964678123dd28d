#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/optim/sgd.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE SgdRule::Options SgdRule::GroupOptions::over(const Options& first) const {
  return {lr.value_or(first.lr), momentum.value_or(first.momentum),
          dampening.value_or(first.dampening), weight_decay.value_or(first.weight_decay),
          nesterov.value_or(first.nesterov)};
}

LOCKSTEP_INLINE std::vector<Setting> SgdRule::settings(const Options& options) {
  if (options.nesterov && (options.momentum <= 0 || options.dampening != 0)) {
    fail("SGD: nesterov needs a momentum above 0 and no dampening, but they are ", options.momentum,
         " and ", options.dampening);
  }
  return {{"momentum", options.momentum},
          {"dampening", options.dampening},
          {"weight_decay", options.weight_decay},
          {"nesterov", options.nesterov ? 1.0 : 0.0}};
}

LOCKSTEP_INLINE std::vector<Slot> SgdRule::slots(const Options& options, const Shape& /*shape*/,
                                                 DType dtype) {
  return options.momentum == 0 ? std::vector<Slot>{} : std::vector<Slot>{{"momentum", dtype}};
}

}  // namespace lockstep::detail
