#pragma once

#include <bit>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/convolution.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Blocks Blocks::even(std::size_t count, std::size_t most) {
  return {count, ceil_div(count, ceil_div(count, std::max<std::size_t>(most, 1)))};
}

LOCKSTEP_INLINE Range Blocks::operator[](std::size_t index) const {
  return {index * length, std::min((index + 1) * length, count)};
}

LOCKSTEP_INLINE std::size_t Convolution::together() const {
  const std::size_t fit = (std::size_t{1} << 20U) / (image_size() + maps_size());
  const bool long_runs = across.stride == 1 && across.output >= 32 && places() >= 256;
  return std::max<std::size_t>(
      1, std::min({long_runs ? 1 : std::bit_floor(fit), batch, std::size_t{128}}));
}

LOCKSTEP_INLINE Blocks Convolution::bands(std::size_t samples, std::size_t columns) const {
  return {places(), std::max<std::size_t>(columns / samples, 1)};
}

LOCKSTEP_INLINE Blocks Convolution::scaled(Blocks blocks, std::size_t factor) {
  return {blocks.count * factor, blocks.length * factor};
}

}  // namespace lockstep::detail
