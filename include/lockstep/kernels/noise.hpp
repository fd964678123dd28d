#pragma once

// Random numbers a vector at a time, for dropout and initial weights. Element i depends only on
// the key and i, so any rank can make any slice, and backward can make a mask again.

#include <algorithm>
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

/// The generators of an initial value. They work in float, so both dtypes start alike.
class Deviates {
 public:
  explicit Deviates(Random key) : first_(key), second_(key.fork(1)) {}

  /// In [0, 1).
  Vec<float> uniform(std::uint64_t element) const {
    return __builtin_convertvector(first_.at(element) >> 7, Vec<float>) * 0x1p-24F;
  }

  /// The Box-Muller transform.
  [[LOCKSTEP_DETAIL_ONE_COPY]] Vec<float> normal(std::uint64_t element) const {
    const Vec<float> area =
        (__builtin_convertvector(first_.at(element), Vec<float>) + 0.5F) * 0x1p-31F;
    const Vec<float> angle = __builtin_convertvector(second_.at(element), Vec<float>) *
                             (0x1p-31F * std::numbers::pi_v<float>);
    const auto logarithm = __builtin_bit_cast(Vec<float>, Eigen::internal::plog(packet(area)));
    const auto cosine = __builtin_bit_cast(Vec<float>, Eigen::internal::pcos(packet(angle)));
    return sqrt(abs(2 * logarithm)) * cosine;
  }

 private:
  RandomWords<lanes<float>> first_;
  RandomWords<lanes<float>> second_;
};

template <class T, class Draw>
void fill_drawn(Range elements, double scale, double shift, T* values, const Draw& draw) {
  const auto stretch = [factor = splat(static_cast<T>(scale)), term = splat(static_cast<T>(shift))](
                           Vec<T>& value) { value = fma(value, factor, term); };
  for_each_window(elements, 2048, [&](Range window) {
    T* const to = values + (window.begin - elements.begin);
    along_row<float>(window.size(), [&](auto at) {
      const Vec<float> drawn = draw(window.begin + at.index);
      for (std::size_t lane = 0; lane < at.count; ++lane) {
        to[at.index + lane] = drawn[lane];
      }
    });
    each(window.size(), stretch, to);
  });
}

/// Writes the `elements` of an endless sequence to values[0], values[1], ...
template <class T>
void fill_normal(Random key, Range elements, double mean, double deviation, T* values) {
  const Deviates deviates(key);
  fill_drawn(elements, deviation, mean, values,
             [&](std::uint64_t element) { return deviates.normal(element); });
}

template <class T>
void fill_uniform(Random key, Range elements, double low, double high, T* values) {
  const Deviates deviates(key);
  fill_drawn(elements, high - low, low, values,
             [&](std::uint64_t element) { return deviates.uniform(element); });
}

}  // namespace lockstep::detail
