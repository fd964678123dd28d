#pragma once

// Rotary positions. Within each head, elements i and i + head_size / 2 are a point in a plane,
// turned by the position times the pair's frequency. Backward turns the gradient the other way.

#include <cstddef>
#include <vector>

#include "lockstep/core/pool.hpp"
#include "lockstep/kernels/dispatch.hpp"
#include "lockstep/kernels/math.hpp"

namespace lockstep::detail {

/// Radians per position, for each of a head's pairs.
inline std::vector<double> rotary_frequencies(std::size_t head_size, double theta) {
  std::vector<double> frequencies(head_size / 2);
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] =
        portable::pow(theta, -2 * static_cast<double>(pair) / static_cast<double>(head_size));
  }
  return frequencies;
}

/// Both matrices are [batch * positions, heads * head_size], and they may be the same one.
template <class T>
void rotate_pairs(const Rotation& rotation, Strided<const T> input, Strided<T> output) {
  parallel_ranges("rotary", rotation.batch * rotation.positions,
                  (2 * rotation.heads + 8) * rotation.frequencies.size(),
                  [&](Range rows) { kernels<T>().rotate(rotation, rows, input, output); });
}

}  // namespace lockstep::detail
