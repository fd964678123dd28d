#pragma once

// Transcendental functions of a `Vec`, good to a few units in the last place. Eigen 3.4's will not
// do: its exp(-inf) is not 0, and it has no tanh or erf for vectors of doubles.

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

/// terms[0] + terms[1] x + terms[2] x^2 + ...
template <Vector V, std::size_t Count>
[[gnu::always_inline]] inline V polynomial(V x, const std::array<double, Count>& terms) {
  V total = splat(static_cast<ScalarOf<V>>(terms[Count - 1]));
#pragma GCC unroll 32
  for (std::size_t done = 1; done < Count; ++done) {
    total = fma(total, x, splat(static_cast<ScalarOf<V>>(terms[Count - 1 - done])));
  }
  return total;
}

/// The Taylor series of 2 (e^x - 1) / x, long enough for |x| <= ln(2) / 2.
template <class T>
inline constexpr auto exp_series = [] {
  std::array<double, std::is_same_v<T, float> ? 7 : 13> terms{};
  double term = 2;
  for (std::size_t power = 0; power < terms.size(); ++power) {
    terms[power] = term /= static_cast<double>(power + 1);
  }
  return terms;
}();

/// e^x = half_power * (2 + rest * series), where half_power = 2^(n-1) and x = n ln(2) + rest.
/// Halving lets the one exponent field reach both 0 and the largest finite results.
template <class T>
struct ExpParts {
  Vec<T> half_power;
  Vec<T> rest;
  Vec<T> series;

  [[gnu::always_inline]] explicit ExpParts(Vec<T> x) {
    using Limits = std::numeric_limits<T>;
    using Bits = std::conditional_t<std::is_same_v<T, float>, std::uint32_t, std::uint64_t>;
    constexpr T bias = Limits::max_exponent - 1;
    constexpr T ln2 = std::numbers::ln2_v<T>;
    // ln(2) in two parts, the first so short that multiplying it by n is exact.
    constexpr T ln2_high = 0.693145751953125;
    constexpr auto ln2_low = static_cast<T>(1.42860682030941723212e-6);
    // Adding this rounds to a whole number, and leaves n - 1 + bias in the lowest bits.
    constexpr T shifter = T{1.5} / Limits::epsilon() + (bias - 1);

    x = min(max(x, splat((1 - bias) * ln2)), splat((bias + T{1.25}) * ln2));
    const Vec<T> shifted = fma(x, splat(std::numbers::log2e_v<T>), splat(shifter));
    const Vec<T> n = shifted - shifter;
    const auto bits = __builtin_bit_cast(typename VectorOf<Bits, lanes<T>>::Type, shifted);
    half_power = __builtin_bit_cast(Vec<T>, bits << Bits{Limits::digits - 1});
    rest = fma(n, splat(-ln2_low), fma(n, splat(-ln2_high), x));
    series = polynomial(rest, exp_series<T>);
  }
};

/// Results under about 1.4 times the least normal number are 0, so none is a slow subnormal.
template <Vector V>
[[gnu::always_inline]] inline V exp(V x) {
  const ExpParts<ScalarOf<V>> parts(x);
  return fma(parts.rest, parts.series, splat<ScalarOf<V>>(2)) * parts.half_power;
}

template <Vector V>
[[gnu::always_inline]] inline V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}

template <Vector V>
V tanh(V x) {
  // Forming e^(2|x|) - 1 from the parts keeps its digits near 0. Past 20 the answer rounds to 1.
  const ExpParts<ScalarOf<V>> parts(2 * min(abs(x), splat<ScalarOf<V>>(20)));
  const V growth = fma(parts.rest * parts.series, parts.half_power, 2 * parts.half_power - 1);
  const V size = growth / (growth + 2);
  return x < 0 ? -size : size;
}

/// The Taylor series of erf(x) / x in x^2, long enough for |x| <= 1.
template <class T>
inline constexpr auto erf_series = [] {
  std::array<double, std::is_same_v<T, float> ? 10 : 18> terms{};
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

template <Vector V>
V erf(V x) {
  using T = ScalarOf<V>;
  const V size = min(abs(x), splat<T>(6));  // Past 6 the answer rounds to 1.
  const V near = x * polynomial(size * size, erf_series<T>);
  const V far = 1 - exp(-size * size) * polynomial((size - T{2.5}) / (size + T{2.5}), erfc_fit);
  return size < 1 ? near : (x < 0 ? -far : far);
}

}  // namespace lockstep::detail
