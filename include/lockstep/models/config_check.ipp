#pragma once

#include <cmath>

#include "lockstep/autograd/ops/random.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/models/config_check.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void ConfigCheck::size(std::string_view field, std::size_t value, std::size_t least,
                                       std::size_t most) const {
  if (value < least || value > most) {
    fail(model, ": ", field, " must be from ", least, " to ", most, ", but it is ", value);
  }
}

LOCKSTEP_INLINE void ConfigCheck::multiple(std::string_view field, std::size_t value,
                                           std::string_view of, std::size_t divisor) const {
  if (value % divisor != 0) {
    fail(model, ": ", field, " (", value, ") must be a multiple of ", of, " (", divisor, ")");
  }
}

LOCKSTEP_INLINE void ConfigCheck::at_least(std::string_view field, double value,
                                           double least) const {
  if (!std::isfinite(value) || value < least) {
    fail(model, ": ", field, " must be finite and at least ", least, ", but it is ", value);
  }
}

LOCKSTEP_INLINE void ConfigCheck::above(std::string_view field, double value, double bound) const {
  if (!std::isfinite(value) || value <= bound) {
    fail(model, ": ", field, " must be finite and above ", bound, ", but it is ", value);
  }
}

LOCKSTEP_INLINE void ConfigCheck::probability(std::string_view field, double value) const {
  checked_probability(concat(model, ": ", field), value);
}

}  // namespace lockstep::detail
