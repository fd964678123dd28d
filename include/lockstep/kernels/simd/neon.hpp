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
  const auto left = __builtin_bit_cast(int8x16_t, weights);
  const auto right = __builtin_bit_cast(int8x16_t, activations);
  return __builtin_bit_cast(
      Raw, vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right)));
}

template <DotProducts Any, class Raw>
LOCKSTEP_DETAIL_INLINE Raw add_pair_products(DotsTag<Any> /*with*/, Raw sums, Raw pairs, Raw word) {
  // The first of each pair, and then the second. A tile does this once for all its rows.
  const auto apart = __builtin_bit_cast(
      int16x8_t, vqtbl1q_u8(__builtin_bit_cast(uint8x16_t, pairs),
                            uint8x16_t{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15}));
  const auto both = __builtin_bit_cast(int16x8_t, word);
  const int32x4_t firsts =
      vmlal_laneq_s16(__builtin_bit_cast(int32x4_t, sums), vget_low_s16(apart), both, 0);
  return __builtin_bit_cast(Raw, vmlal_high_laneq_s16(firsts, apart, both, 1));
}

inline constexpr DotProducts most_dots = DotProducts::matrices;

/// sdot or smmla, by its encoding. An assembler takes their names only after `.arch`, which would
/// replace the architecture that the user chose for the rest of the file.
template <DotProducts D, class Raw>
LOCKSTEP_DETAIL_INLINE Raw add_byte_products(DotsTag<D> /*with*/, Raw sums, Raw weights,
                                             Raw activations) {
  asm(".irp "
      "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
      ".equ .Llockstep_v\\n, \\n\n"
      ".endr\n"
      ".inst %c3 | .Llockstep_%0 | (.Llockstep_%1 << 5) | (.Llockstep_%2 << 16)"
      : "+w"(sums)
      : "w"(weights), "w"(activations), "i"(D == DotProducts::words ? 0x4e809400 : 0x4e80a400));
  return sums;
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
