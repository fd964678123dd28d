#pragma once

#include <cmath>
#include <cstddef>
#include <string_view>

#include "lockstep/autograd/ops.hpp"

namespace lockstep::detail {

/// Checks the fields of one model's configuration.
struct ConfigCheck {
  static constexpr std::size_t most_layers = 4096;
  static constexpr std::size_t most_size = (std::size_t{1} << 31U) - 1;

  std::string_view model;

  void size(std::string_view field, std::size_t value, std::size_t least = 1,
            std::size_t most = most_size) const {
    if (value < least || value > most) {
      fail(model, ": ", field, " must be from ", least, " to ", most, ", but it is ", value);
    }
  }

  void multiple(std::string_view field, std::size_t value, std::string_view of,
                std::size_t divisor) const {
    if (value % divisor != 0) {
      fail(model, ": ", field, " (", value, ") must be a multiple of ", of, " (", divisor, ")");
    }
  }

  void at_least(std::string_view field, double value, double least) const {
    if (!std::isfinite(value) || value < least) {
      fail(model, ": ", field, " must be finite and at least ", least, ", but it is ", value);
    }
  }

  void above(std::string_view field, double value, double bound) const {
    if (!std::isfinite(value) || value <= bound) {
      fail(model, ": ", field, " must be finite and above ", bound, ", but it is ", value);
    }
  }

  void probability(std::string_view field, double value) const {
    checked_probability(concat(model, ": ", field), value);
  }
};

}  // namespace lockstep::detail
