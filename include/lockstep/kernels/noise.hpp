#pragma once

// Random numbers a vector at a time, for dropout and initial weights. Element i depends only on
// the key and i, so any rank can make any slice, and backward can make a mask again.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

/// Hashes element numbers in 32-bit lanes, since few targets can multiply 64-bit ones.
template <std::size_t Count>
class RandomWords {
 public:
  using Words = typename VectorOf<std::uint32_t, Count>::Type;
  using Draws = typename VectorOf<std::int32_t, Count>::Type;
  static constexpr double bound = 0x1p31;

  explicit RandomWords(Random key) : key_(key.bits(0)) {}

  /// Uniform in [0, bound), for the elements from `first` on.
  Draws at(std::uint64_t first) const {
    const Words low = static_cast<std::uint32_t>(first) + lane_numbers<Words>();
    const auto carry = __builtin_bit_cast(Words, low < static_cast<std::uint32_t>(first));  // -1
    const Words high = static_cast<std::uint32_t>((first >> 32U) + (key_ >> 32U)) - carry;
    return __builtin_bit_cast(Draws, mix(mix(low + static_cast<std::uint32_t>(key_)) ^ high) >> 1U);
  }

 private:
  /// The MurmurHash3 finaliser.
  static Words mix(Words bits) {
    bits = (bits ^ (bits >> 16U)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13U)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16U);
  }

  std::uint64_t key_;
};

struct DropoutMask {
  double probability = 0;  ///< Of being dropped, from 0 to 1.
  Random key{};
  std::uint64_t first = 0;  ///< The number of the array's first element under `key`.

  DropoutMask from(std::uint64_t element) const { return {probability, key, first + element}; }
};

/// Zeroes the dropped elements and scales up the others. It is its own backward; `output` may be
/// `input`. The mask is the same for either `T`, on every target.
template <class T>
void apply_dropout(const DropoutMask& mask, std::size_t count, const T* input, T* output) {
  using Words = RandomWords<lanes<T>>;
  const Words words(mask.key);
  const std::uint64_t first = mask.first;
  const auto last_dropped = static_cast<std::int32_t>(mask.probability * Words::bound - 1);
  const T gain = mask.probability < 1 ? static_cast<T>(1 / (1 - mask.probability)) : 0;
  along_row<T>(count, [=](auto at) {
    const auto kept = (words.at(first + at.index) > last_dropped) & 1;
    at.write(output, at.read(input) * (__builtin_convertvector(kept, Vec<T>) * gain));
  });
}

/// Writes the uniform draws in [0, 1) for `elements`, rounding their count up to whole vectors.
inline void draw_uniform(Random key, Range elements, float* draws) {
  const RandomWords<lanes<float>> words(key);
  for (std::size_t index = 0; index < elements.size(); index += lanes<float>) {
    const auto top_bits = words.at(elements.begin + index) >> 7;
    store(draws + index, __builtin_convertvector(top_bits, Vec<float>) * 0x1p-24F);
  }
}

/// The Box-Muller transform, in short passes that each keep their constants in registers.
inline void make_normal(std::size_t count, const float* angles, float* draws) {
  const auto radius = [](Vec<float>& draw) {
    const auto logarithm = Eigen::internal::plog(packet(1 - draw));
    draw = sqrt(abs(2 * __builtin_bit_cast(Vec<float>, logarithm)));
  };
  const auto project = [](Vec<float> angle, Vec<float>& draw) {
    draw *= __builtin_bit_cast(Vec<float>,
                               Eigen::internal::pcos(packet(angle * std::numbers::pi_v<float>)));
  };
  each(count, radius, draws);
  each(count, project, angles, draws);
}

/// The draws are made in float, so both dtypes start alike.
template <class T>
void fill_drawn(Random key, Range elements, bool normal, double scale, double shift, T* values) {
  constexpr std::size_t together = 1024;
  const auto stretch = [factor = splat(static_cast<T>(scale)), term = splat(static_cast<T>(shift))](
                           Vec<T>& value) { value = fma(value, factor, term); };
  for_each_window(elements, together, [&](Range window) {
    std::array<float, together> draws;
    draw_uniform(key, window, draws.data());
    if (normal) {
      std::array<float, together> angles;
      draw_uniform(key.fork(1), window, angles.data());
      make_normal(window.size(), angles.data(), draws.data());
    }
    T* const to = values + (window.begin - elements.begin);
    std::copy_n(draws.data(), window.size(), to);
    each(window.size(), stretch, to);
  });
}

/// Writes the `elements` of an endless sequence to values[0], values[1], ...
template <class T>
void fill_normal(Random key, Range elements, double mean, double deviation, T* values) {
  fill_drawn(key, elements, true, deviation, mean, values);
}

template <class T>
void fill_uniform(Random key, Range elements, double low, double high, T* values) {
  fill_drawn(key, elements, false, high - low, low, values);
}

}  // namespace lockstep::detail
