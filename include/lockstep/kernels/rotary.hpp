#pragma once

// Rotary positions. Within each head, elements i and i + head_size / 2 are a point in a plane,
// turned by the position times the pair's frequency. Backward turns the gradient the other way.

#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

/// Radians per position, for each of a head's pairs.
inline std::vector<double> rotary_frequencies(std::size_t head_size, double theta) {
  std::vector<double> frequencies(head_size / 2);
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] =
        std::pow(theta, -2 * static_cast<double>(pair) / static_cast<double>(head_size));
  }
  return frequencies;
}

struct Rotation {
  std::size_t batch = 0;
  std::size_t positions = 0;
  std::size_t heads = 0;
  std::span<const double> frequencies{};  ///< [head_size / 2]
  std::size_t first_position = 0;
  bool backward = false;
};

/// Both matrices are [batch * positions, heads * head_size], and they may be the same one.
template <class T>
[[LOCKSTEP_DETAIL_ONE_COPY]] void rotate_pairs(const Rotation& rotation, Strided<const T> input,
                                               Strided<T> output) {
  const std::size_t half = rotation.frequencies.size();
  const Scratch<T> table(2 * half);
  T* const cosines = table.data();
  T* const sines = cosines + half;
  for (std::size_t position = 0; position < rotation.positions; ++position) {
    for (std::size_t pair = 0; pair < half; ++pair) {
      const double angle =
          static_cast<double>(rotation.first_position + position) * rotation.frequencies[pair];
      cosines[pair] = static_cast<T>(std::cos(angle));
      sines[pair] = static_cast<T>(std::sin(angle) * (rotation.backward ? -1 : 1));
    }
    for (std::size_t sample = 0; sample < rotation.batch; ++sample) {
      for (std::size_t head = 0; head < rotation.heads; ++head) {
        const std::size_t row = sample * rotation.positions + position;
        const T* const from = input.row(row) + head * 2 * half;
        T* const to = output.row(row) + head * 2 * half;
        along_row<T>(half, [=](auto at) {
          const Vec<T> x = at.read(from);
          const Vec<T> y = at.read(from + half);
          at.write(to, x * at.read(cosines) - y * at.read(sines));
          at.write(to + half, y * at.read(cosines) + x * at.read(sines));
        });
      }
    }
  }
}

}  // namespace lockstep::detail
