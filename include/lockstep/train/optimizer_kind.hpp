#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace lockstep {

enum class OptimizerKind : std::uint8_t { adamw, adamw8, adafactor, sgd };

constexpr std::string_view name_of(OptimizerKind kind) {
  return std::array{"adamw", "adamw8", "adafactor", "sgd"}.at(static_cast<std::size_t>(kind));
}

}  // namespace lockstep
