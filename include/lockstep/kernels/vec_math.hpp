#pragma once

// The parts of `simd/functions.inc` that every instruction set shares. The coefficients of a
// polynomial start with the lowest power.

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <type_traits>

namespace lockstep::detail {

template <class T, std::size_t ForFloat, std::size_t ForDouble>
using Series = std::array<double, std::is_same_v<T, float> ? ForFloat : ForDouble>;

/// The Taylor series of 2 (e^x - 1) / x, long enough for |x| <= ln(2) / 2.
template <class T>
inline constexpr auto exp_series = [] {
  Series<T, 7, 13> terms{};
  double term = 2;
  for (std::size_t power = 0; power < terms.size(); ++power) {
    terms[power] = term /= static_cast<double>(power + 1);
  }
  return terms;
}();

/// That of (2 atanh(s) - 2s) / s^3 in s^2, long enough for |s| <= 0.172.
template <class T>
inline constexpr auto log_series = [] {
  Series<T, 5, 11> terms{};
  for (std::size_t power = 0; power < terms.size(); ++power) {
    terms[power] = 2 / static_cast<double>(2 * power + 3);
  }
  return terms;
}();

/// That of (cos(x) - 1) / x^2 in x^2 if `First` is 2, and of (sin(x) - x) / x^3 if it is 3, long
/// enough for |x| <= pi / 4.
template <class T, std::size_t First>
inline constexpr auto wave_series = [] {
  Series<T, 5, 8> terms{};
  double term = 1;
  for (std::size_t power = 0; power < terms.size(); ++power) {
    terms[power] = term /= -static_cast<double>((First + 2 * power) * (First + 2 * power - 1));
  }
  return terms;
}();

/// That of erf(x) / x in x^2, long enough for |x| <= 1.
template <class T>
inline constexpr auto erf_series = [] {
  Series<T, 10, 18> terms{};
  double term = 2 * std::numbers::inv_sqrtpi;
  for (std::size_t power = 0; power < terms.size(); ++power) {
    terms[power] = term / static_cast<double>(2 * power + 1);
    term /= -static_cast<double>(power + 1);
  }
  return terms;
}();

/// The Chebyshev interpolant of erfc(x) e^(x^2) for 1 <= x <= 6, in powers of
/// (x - 2.5) / (x + 2.5). Its error is under 4e-17.
inline constexpr std::array<double, 15> erfc_fit{
    0.2108063640611436,    -0.37173673394897294,    0.2517131932174488,      -0.12503305237891782,
    0.03992253907546523,   -0.003993701160123029,   -0.0026423659518134547,  0.0008759152875774328,
    0.0002283799633257643, -0.00012887483134837842, -3.4175718896856294e-05, 1.8596747731144528e-05,
    7.499735050763299e-06, -2.2328516517555215e-06, -1.587633893127344e-06};

/// The bits of 1 / (2 pi), from 64 before the binary point.
inline constexpr std::array<std::uint64_t, 19> turns_per_radian{0,
                                                                0x28be60db9391054a,
                                                                0x7f09d5f47d4d3770,
                                                                0x36d8a5664f10e410,
                                                                0x7f9458eaf7aef158,
                                                                0x6dc91b8e909374b8,
                                                                0x01924bba82746487,
                                                                0x3f877ac72c4a69cf,
                                                                0xba208d7d4baed121,
                                                                0x3a671c09ad17df90,
                                                                0x4e64758e60d4ce7d,
                                                                0x272117e2ef7e4a0e,
                                                                0xc7fe25fff7816603,
                                                                0xfbcbc462d6829b47,
                                                                0xdb4d9fb3c9f2c26d,
                                                                0xd3d18fd9a797fa8b,
                                                                0x5d49eeb1faf97c5e,
                                                                0xcf41ce7de294a4ba,
                                                                0x9afed7ec47e35742};

/// Takes whole turns off each angle that is wider than `widest`, which must be at least 1.
template <class T>
[[gnu::noinline]] void unwind(T* angles, std::size_t count, T widest) {
  const auto bits_from = [](std::uint64_t bit) {
    const std::uint64_t next = turns_per_radian[bit / 64 + 1] >> 1U >> (63 - bit % 64);
    return turns_per_radian[bit / 64] << (bit % 64) | next;
  };
  for (T* angle = angles; angle != angles + count; ++angle) {
    if (const double size = std::abs(*angle); size > widest && std::isfinite(size)) {
      // The size is digits * 2^exponent, so the bits down to 2^-exponent only add whole turns.
      const auto bits = std::bit_cast<std::uint64_t>(size);
      const std::uint64_t digits = bits % (std::uint64_t{1} << 52U) + (std::uint64_t{1} << 52U);
      const std::uint64_t first = (bits >> 52U) + 64 - 1075;
      const double carry =
          static_cast<double>(digits) * static_cast<double>(bits_from(first + 64)) * 0x1p-64;
      const auto turn =
          static_cast<std::int64_t>(digits * bits_from(first) + static_cast<std::uint64_t>(carry));
      *angle = static_cast<T>(static_cast<double>(turn) * (*angle < 0 ? -0x1p-63 : 0x1p-63) *
                              std::numbers::pi);
    }
  }
}

}  // namespace lockstep::detail
