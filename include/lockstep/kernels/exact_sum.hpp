#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>

#include "lockstep/core/range.hpp"
#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

/// A sum with no rounding, so that no order of its terms and no cut between shards can change it.
/// It is one fixed-point number wide enough for every double, in digits of 32 bits that are held in
/// 64, so carries can wait. Adding the `words()` of two sums as integers adds the sums.
class ExactSum {
 public:
  void add(double term) {
    if (!std::isfinite(term)) {
      words_[positive_infinities] += term < 0 ? 0 : 1;  // A NaN counts as one of each.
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

  /// Adds each value's square, rounded to `T`.
  template <class T>
  void add_squares(const T* values, std::size_t count) {
    for_each_window({0, count}, block, [&](Range window) {
      std::array<T, block> squares;
      const std::size_t padded = round_up(window.size(), lanes<T>);
      Vec<T> bound{};
      along_row<T>(window.size(), [&](auto place) {
        const Vec<T> value = place.read(values + window.begin);
        store(squares.data() + place.index, value * value);
        bound += load(squares.data() + place.index);
      });
      add_block(squares.data(), padded, sum_lanes(bound));
    });
  }

  void add(const ExactSum& other) {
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
  static constexpr std::size_t block = 1024;

  /// Adds terms whose magnitudes total about `bound`. Adding and subtracting a power of two above
  /// that rounds each term to a common grid, on which ordinary addition is exact. What the rounding
  /// left over is the next pass's terms, and two passes nearly always leave nothing.
  template <class T>
  void add_block(const T* terms, std::size_t count, double bound) {
    if (!(bound < 0x1p1000)) {
      std::for_each(terms, terms + count, [this](T term) { add(term); });
      return;
    }
    std::array<double, block> rest;
    for (bound = extract(terms, rest.data(), count, bound); bound != 0;) {
      bound = extract(rest.data(), rest.data(), count, bound);
    }
  }

  template <class T>
  double extract(const T* terms, double* rest, std::size_t count, double bound) {
    const double grid = std::ldexp(4.0, std::ilogb(std::max(bound, 0x1p-1060)));
    Vec<double> total{};
    Vec<double> left{};
    for (std::size_t index = 0; index < count; index += lanes<double>) {
      typename VectorOf<T, lanes<double>>::Type narrow;
      std::memcpy(&narrow, terms + index, sizeof narrow);
      const auto term = __builtin_convertvector(narrow, Vec<double>);
      const Vec<double> rounded = (term + grid) - grid;
      total += rounded;
      left += abs(term - rounded);
      store(rest + index, term - rounded);
    }
    add(sum_lanes(total));
    return sum_lanes(left);
  }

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
