// Transcendental functions, good to a few units in the last place. The C library's differ from one
// system and CPU to the next, so none of them is used.

/// terms[0] + terms[1] x + terms[2] x^2 + ...
template <class T, std::size_t Count>
LOCKSTEP_DETAIL_INLINE Vec<T> polynomial(Vec<T> x, const std::array<double, Count>& terms) {
  Vec<T> total = static_cast<T>(terms[Count - 1]);
#pragma GCC unroll 18
  for (std::size_t done = 1; done < Count; ++done) {
    total = fma(total, x, static_cast<T>(terms[Count - 1 - done]));
  }
  return total;
}

template <class T>
struct Format {
  static constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
  static constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  /// Adding this rounds to a whole number, and leaves that in the lowest bits.
  static constexpr T shifter = T{1.5} / std::numeric_limits<T>::epsilon();
  /// ln(2) in two parts, the first so short that multiplying it by an exponent is exact.
  static constexpr T ln2_high = 0.693145751953125;
  static constexpr T ln2_low = static_cast<T>(1.42860682030941723212e-6);
};

/// e^x = half_power * (2 + rest * series), where half_power = 2^(n-1) and x = n ln(2) + rest.
/// Halving lets the one exponent field reach both 0 and the largest finite results.
template <class T>
struct ExpParts {
  Vec<T> half_power;
  Vec<T> rest;
  Vec<T> series;

  LOCKSTEP_DETAIL_INLINE explicit ExpParts(Vec<T> x) {
    using F = Format<T>;
    using Unsigned = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    constexpr T lowest = (1 - F::bias) * std::numbers::ln2_v<T>;
    constexpr T highest = (F::bias + T{1.25}) * std::numbers::ln2_v<T>;
    constexpr T shifter = F::shifter + (F::bias - 1);
    x = min(max(x, lowest), highest);
    const Vec<T> shifted = fma(x, std::numbers::log2e_v<T>, shifter);
    const Vec<T> n = shifted - shifter;
    const auto bits = __builtin_bit_cast(typename VectorOf<Unsigned, lanes<T>>::Type, shifted.raw);
    half_power = Vec<T>(__builtin_bit_cast(Raw<T>, bits << Unsigned{F::fraction_bits}));
    rest = fma(n, -F::ln2_low, fma(n, -F::ln2_high, x));
    series = polynomial(rest, exp_series<T>);
  }
};

/// Results under about 1.4 times the least normal number are 0, so none is a slow subnormal.
template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> exp(Vec<T> x) {
  const ExpParts<T> parts(x);
  return fma(parts.rest, parts.series, 2) * parts.half_power;
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> sigmoid(Vec<T> x) {
  return Vec<T>(1) / (exp(-x) + 1);
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> tanh(Vec<T> x) {
  // Forming e^(2|x|) - 1 from the parts keeps its digits near 0. Past 20 the answer rounds to 1.
  const ExpParts<T> parts(min(abs(x), 20) * 2);
  const Vec<T> growth =
      fma(parts.rest * parts.series, parts.half_power, fma(parts.half_power, 2, -1));
  const Vec<T> size = growth / (growth + 2);
  return select(x < 0, -size, size);
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> erf(Vec<T> x) {
  const Vec<T> size = min(abs(x), 6);  // Past 6 the answer rounds to 1.
  const Vec<T> near = x * polynomial(size * size, erf_series<T>);
  const Vec<T> far =
      fma(-exp(-size * size), polynomial((size - T{2.5}) / (size + T{2.5}), erfc_fit), 1);
  return select(size < 1, near, select(x < 0, -far, far));
}

/// Returns log(x), and in `lost` most of what rounding took from it. With x = 2^n (1 + f) and
/// s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s f + s^3 series.
template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> log(Vec<T> x, Vec<T>& lost) {
  using F = Format<T>;
  const Integers<T> subnormal = x < std::numeric_limits<T>::min();
  const Integers<T> bits = abs(select(subnormal, x * T{0x1p64}, x)).bits();
  const Integers<T> power =
      (bits - Vec<T>(std::numbers::sqrt2_v<T> / 2).bits()) >> F::fraction_bits;
  const Vec<T> f = from_bits<T>(bits - (power << F::fraction_bits)) - 1;
  const Vec<T> n = from_bits<T>(Vec<T>(F::shifter).bits() + power - (subnormal & 64)) - F::shifter;
  const Vec<T> s = f / (f + 2);
  const Vec<T> small = fma(s, fma(s * s, polynomial(s * s, log_series<T>), -f), n * F::ln2_low);
  const Vec<T> whole = n * F::ln2_high;
  const Vec<T> large = whole + f;
  const Vec<T> rest = small + (f - (large - whole));
  const Vec<T> result = large + rest;
  lost = rest - (result - large);
  const Vec<T> edge = select(x < 0, Vec<T>(std::numeric_limits<T>::quiet_NaN()), x);
  return select(x == 0, Vec<T>(-infinity<T>),
                select(Vec<T>(0) < x, select(x < infinity<T>, result, x), edge));
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> log(Vec<T> x) {
  Vec<T> lost;
  return log(x, lost);
}

/// As the C library's `pow`, for an exponent that is not 0.
LOCKSTEP_DETAIL_INLINE Vec<double> pow(Vec<double> x, double exponent) {
  Vec<double> lost;
  const Vec<double> logarithm = log(abs(x), lost);
  const Vec<double> product = logarithm * exponent;
  const Vec<double> error = fma(lost, exponent, fma(logarithm, exponent, -product));
  Vec<double> size = exp(product) * (select(abs(product) < 1000, error, 0) + 1);
  size = select(abs(x) == 1, Vec<double>(1), size);
  if (exponent != std::floor(exponent)) {
    const Vec<double> not_a_number = std::numeric_limits<double>::quiet_NaN();
    return select(x < 0, select(x == -infinity<double>, size, not_a_number), size);
  }
  const bool odd = exponent / 2 != std::floor(exponent / 2);
  return odd ? select(x.bits() < 0, -size, size) : size;
}

/// The cosine and sine of an angle of at most `widest` radians.
template <class T>
struct Wave {
  static constexpr T widest = static_cast<T>(sizeof(T) == 4 ? 1e5 : 1e13);
  Vec<T> cos;
  Vec<T> sin;

  LOCKSTEP_DETAIL_INLINE explicit Wave(Vec<T> angle) {
    constexpr T high = std::numbers::pi_v<T> / 2;  // pi / 2 is high + middle + low.
    constexpr auto middle =
        static_cast<T>(sizeof(T) == 4 ? -4.371138828673793e-8 : 6.123233995736766e-17);
    constexpr auto low =
        static_cast<T>(sizeof(T) == 4 ? -1.7151245100058819e-15 : -1.4973849048591698e-33);
    const Vec<T> shifted = fma(angle, 2 * std::numbers::inv_pi_v<T>, Format<T>::shifter);
    const Vec<T> quarters = shifted - Format<T>::shifter;
    const Vec<T> x = fma(quarters, -low, fma(quarters, -middle, fma(quarters, -high, angle)));
    const Vec<T> square = x * x;
    const Vec<T> even = fma(square, polynomial(square, wave_series<T, 2>), 1);
    const Vec<T> odd = fma(square * x, polynomial(square, wave_series<T, 3>), x);
    const Integers<T> across = (shifted.bits() & 1) != 0;
    const Integers<T> opposite = (shifted.bits() & 2) != 0;
    cos = select(across, -odd, even);
    sin = select(across, even, odd);
    cos = select(opposite, -cos, cos);
    sin = select(opposite, -sin, sin);
  }
};
