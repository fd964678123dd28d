#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

namespace lockstep::detail {

/// One fixed-point number wide enough for every double, in digits of 32 bits that are held in 64,
/// so carries can wait. Adding the `words()` of two numbers as integers adds the numbers.
class ExactDigits {
 public:
  void add(double term) {
    if (!std::isfinite(term)) {
      words_[positive_infinities] += term < 0 ? 0 : 1;  // A NaN counts as an infinity of each sign.
      words_[negative_infinities] += term > 0 ? 0 : 1;
      return;
    }
    const auto bits = std::bit_cast<std::uint64_t>(std::abs(term));
    const std::uint64_t exponent = bits >> 52U;
    const std::uint64_t position = exponent == 0 ? 0 : exponent - 1;
    const std::uint64_t mantissa = bits - (position << 52U);
    const std::uint64_t shift = position % 32;
    const std::uint64_t upper = mantissa >> (32 - shift);
    const std::int64_t sign = term < 0 ? -1 : 1;
    words_[position / 32] += sign * static_cast<std::uint32_t>(mantissa << shift);
    words_[position / 32 + 1] += sign * static_cast<std::uint32_t>(upper);
    words_[position / 32 + 2] += sign * static_cast<std::int64_t>(upper >> 32U);
  }

  void add(const ExactDigits& other) {
    for (std::size_t index = 0; index < words_.size(); ++index) {
      words_[index] += other.words_[index];
    }
  }

  std::span<std::int64_t> words() { return words_; }

  double value() const {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    if (words_[positive_infinities] != 0 || words_[negative_infinities] != 0) {
      return (words_[positive_infinities] != 0 ? infinity : 0) -
             (words_[negative_infinities] != 0 ? infinity : 0);
    }
    const double positive = magnitude(1);
    return positive >= 0 ? positive : -magnitude(-1);
  }

 private:
  static constexpr std::size_t digits = 68;
  static constexpr std::size_t positive_infinities = digits;
  static constexpr std::size_t negative_infinities = digits + 1;

  /// `sign` times the sum, or -1 if that is negative.
  double magnitude(std::int64_t sign) const {
    double total = 0;
    std::int64_t carry = 0;
    for (std::size_t index = 0; index < digits; ++index) {
      carry += sign * words_[index];
      total += std::ldexp(static_cast<std::uint32_t>(carry), static_cast<int>(index) * 32 - 1074);
      carry >>= 32;
    }
    return carry < 0 ? -1 : total;
  }

  std::array<std::int64_t, digits + 2> words_{};
};

}  // namespace lockstep::detail
