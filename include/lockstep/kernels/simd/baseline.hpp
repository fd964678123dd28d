#pragma once

// The kernels for any CPU. They are meant to be right and quick to compile: a CPU with no fused
// multiply-add has to imitate one, which is slow however the rest is written.

#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail::baseline {
namespace {

#include "lockstep/kernels/simd/narrow.inc"

inline constexpr std::size_t tile_vectors = 1;

/// The product of two floats is exact in a double. Rounding the sum twice, to a double and then to
/// a float, goes wrong only if the double is halfway between two floats, or is a subnormal float.
[[gnu::noinline]] inline Floats fuse(Floats a, Floats b, Floats c) {
  using Wide = VectorOf<double, 4>::Type;
  using Words = VectorOf<std::int32_t, 4>::Type;
  using WideWords = VectorOf<std::int64_t, 4>::Type;
  const Wide sum = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide) +
                   __builtin_convertvector(c, Wide);
  Floats result = __builtin_convertvector(sum, Floats);
  const Words dropped =
      __builtin_convertvector(__builtin_bit_cast(WideWords, sum), Words) & 0x1fffffff;
  const Words size = __builtin_bit_cast(Words, result) & 0x7fffffff;
  const Words doubtful = (dropped == 0x10000000) | ((size <= 0x800000) & (size != 0));
  const auto halves = __builtin_bit_cast(VectorOf<std::int64_t, 2>::Type, doubtful);
  for (int lane = 0; (halves[0] | halves[1]) != 0 && lane < 4; ++lane) {
    result[lane] = std::fma(a[lane], b[lane], c[lane]);
  }
  return result;
}

[[gnu::noinline]] inline Doubles fuse(Doubles a, Doubles b, Doubles c) {
  return Doubles{std::fma(a[0], b[0], c[0]), std::fma(a[1], b[1], c[1])};
}

template <class Raw>
[[gnu::noinline]] Raw root(Raw x) {
  for (std::size_t lane = 0; lane < sizeof x / sizeof x[0]; ++lane) {
    x[lane] = std::sqrt(x[lane]);
  }
  return x;
}

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw fuse_onto(Raw sum, Raw a, Raw b) {
  return fuse(a, b, sum);
}

inline constexpr bool keeps_offset = true;
inline constexpr DotProducts most_dots = DotProducts::none;

template <class Raw>
[[gnu::noinline]] Raw byte_products(Raw weights, Raw activations) {
  using Unsigned = VectorOf<std::uint16_t, 8>::Type;
  using Signed = VectorOf<std::int16_t, 8>::Type;
  const auto left = __builtin_bit_cast(Unsigned, weights);
  const auto right = __builtin_bit_cast(Unsigned, activations);
  const auto even = __builtin_bit_cast(Unsigned, __builtin_bit_cast(Signed, right << 8U) >> 8U);
  const auto odd = __builtin_bit_cast(Unsigned, __builtin_bit_cast(Signed, right) >> 8U);
  return __builtin_bit_cast(Raw, (left & 255U) * even + (left >> 8U) * odd);
}

template <class Raw>
inline Raw add_pair_products(DotsTag<most_dots> /*with*/, Raw sums, Raw a, Raw b) {
  using Wide = VectorOf<std::uint32_t, 4>::Type;
  const auto low_a = __builtin_bit_cast(Raw, __builtin_bit_cast(Wide, a) << 16U) >> 16U;
  const auto low_b = __builtin_bit_cast(Raw, __builtin_bit_cast(Wide, b) << 16U) >> 16U;
  return sums + low_a * low_b + (a >> 16U) * (b >> 16U);
}

template <class Raw>
inline Raw add_widened(Raw sums, Raw halves) {
  return add_pair_products(DotsTag<most_dots>{}, sums, halves, Raw{} + 0x10001);
}

template <class Raw>
[[gnu::noinline]] Raw look_up(Raw bytes, Raw indices) {
  for (int lane = 0; lane < 16; ++lane) {
    indices[lane] = bytes[indices[lane]];
  }
  return indices;
}

#include "lockstep/kernels/simd/all.inc"

}  // namespace
}  // namespace lockstep::detail::baseline
