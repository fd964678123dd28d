#pragma once

// The kernels for 64-bit Arm.

#ifdef __aarch64__

#include <arm_neon.h>

#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail::neon {
namespace {

#include "lockstep/kernels/simd/narrow.inc"

inline constexpr std::size_t tile_vectors = 4;  // 24 of 32 registers

LOCKSTEP_DETAIL_INLINE Floats fuse(Floats a, Floats b, Floats c) {
  return vfmaq_f32(c, a, b);
}
LOCKSTEP_DETAIL_INLINE Doubles fuse(Doubles a, Doubles b, Doubles c) {
  return vfmaq_f64(c, a, b);
}
LOCKSTEP_DETAIL_INLINE Floats root(Floats x) {
  return vsqrtq_f32(x);
}
LOCKSTEP_DETAIL_INLINE Doubles root(Doubles x) {
  return vsqrtq_f64(x);
}

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw fuse_onto(Raw sum, Raw a, Raw b) {
  return fuse(a, b, sum);
}

inline constexpr bool keeps_offset = false;

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw byte_products(Raw weights, Raw activations) {
  const int8x16_t left = veorq_s8(__builtin_bit_cast(int8x16_t, weights), vdupq_n_s8(-128));
  const auto right = __builtin_bit_cast(int8x16_t, activations);
  return __builtin_bit_cast(
      Raw, vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right)));
}

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw add_pair_products(Raw sums, Raw a, Raw b) {
  const auto left = __builtin_bit_cast(int16x8_t, a);
  const auto right = __builtin_bit_cast(int16x8_t, b);
  return sums +
         __builtin_bit_cast(Raw, vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                                            vmull_high_s16(left, right)));
}

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw add_widened(Raw sums, Raw halves) {
  return __builtin_bit_cast(
      Raw, vpadalq_s16(__builtin_bit_cast(int32x4_t, sums), __builtin_bit_cast(int16x8_t, halves)));
}

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw look_up(Raw bytes, Raw indices) {
  return __builtin_bit_cast(Raw, vqtbl1q_u8(__builtin_bit_cast(uint8x16_t, bytes),
                                            __builtin_bit_cast(uint8x16_t, indices)));
}

#include "lockstep/kernels/simd/all.inc"

}  // namespace
}  // namespace lockstep::detail::neon

#endif
