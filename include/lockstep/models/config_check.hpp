#pragma once

#include <cstddef>
#include <string_view>

namespace lockstep::detail {

/// Checks the fields of one model's configuration.
struct ConfigCheck {
  static constexpr std::size_t most_layers = 4096;
  static constexpr std::size_t most_head_width = 65536;
  static constexpr std::size_t most_size = (std::size_t{1} << 31U) - 1;

  std::string_view model;

  void size(std::string_view field, std::size_t value, std::size_t least = 1,
            std::size_t most = most_size) const;
  void multiple(std::string_view field, std::size_t value, std::string_view of,
                std::size_t divisor) const;
  void at_least(std::string_view field, double value, double least) const;
  void above(std::string_view field, double value, double bound) const;
  void probability(std::string_view field, double value) const;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/config_check.ipp"
#endif
