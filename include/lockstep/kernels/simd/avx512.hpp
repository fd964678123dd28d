#pragma once

// The kernels for x86-64 with AVX-512.

#ifdef __x86_64__

#include "lockstep/kernels/vec.hpp"

#if defined(__clang__) && __clang_major__ >= 18 && __clang_major__ < 21 && !defined(__APPLE__)
LOCKSTEP_DETAIL_BEGIN_TARGET("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl,evex512")
#else
LOCKSTEP_DETAIL_BEGIN_TARGET("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")
#endif

namespace lockstep::detail::avx512 {
namespace {

inline constexpr std::size_t vector_bytes = 64;
inline constexpr std::size_t tile_vectors = 4;  // 24 of 32 registers
inline constexpr std::size_t block_bytes = 393216;

using Floats = VectorOf<float, 16>::Type;
using Doubles = VectorOf<double, 8>::Type;

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw hide(Raw x) {
  asm("" : "+v"(x));
  return x;
}

LOCKSTEP_DETAIL_INLINE Floats fuse(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}
LOCKSTEP_DETAIL_INLINE Doubles fuse(Doubles a, Doubles b, Doubles c) {
  return _mm512_fmadd_pd(a, b, c);
}
LOCKSTEP_DETAIL_INLINE Floats fuse_onto(Floats sum, Floats a, Floats b) {
  asm("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
LOCKSTEP_DETAIL_INLINE Doubles fuse_onto(Doubles sum, Doubles a, Doubles b) {
  asm("vfmadd231pd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
LOCKSTEP_DETAIL_INLINE Floats root(Floats x) {
  return _mm512_maskz_sqrt_ps(0xffff, x);
}
LOCKSTEP_DETAIL_INLINE Doubles root(Doubles x) {
  return _mm512_maskz_sqrt_pd(0xff, x);
}
LOCKSTEP_DETAIL_INLINE Floats lesser(Floats a, Floats b) {
  return _mm512_maskz_min_ps(0xffff, b, a);
}
LOCKSTEP_DETAIL_INLINE Doubles lesser(Doubles a, Doubles b) {
  return _mm512_maskz_min_pd(0xff, b, a);
}
LOCKSTEP_DETAIL_INLINE Floats greater(Floats a, Floats b) {
  return _mm512_maskz_max_ps(0xffff, b, a);
}
LOCKSTEP_DETAIL_INLINE Doubles greater(Doubles a, Doubles b) {
  return _mm512_maskz_max_pd(0xff, b, a);
}

LOCKSTEP_DETAIL_INLINE std::uint16_t first_lanes(std::size_t count) {
  return static_cast<std::uint16_t>((1U << (count < 16 ? count : 16)) - 1);
}

LOCKSTEP_DETAIL_INLINE Floats load_first(const float* from, std::size_t count, Floats padding) {
  return _mm512_mask_loadu_ps(padding, first_lanes(count), from);
}

LOCKSTEP_DETAIL_INLINE Doubles load_first(const double* from, std::size_t count, Doubles padding) {
  return _mm512_mask_loadu_pd(padding, static_cast<std::uint8_t>(first_lanes(count)), from);
}

LOCKSTEP_DETAIL_INLINE void store_first(float* to, std::size_t count, Floats x) {
  _mm512_mask_storeu_ps(to, first_lanes(count), x);
}

LOCKSTEP_DETAIL_INLINE void store_first(double* to, std::size_t count, Doubles x) {
  _mm512_mask_storeu_pd(to, static_cast<std::uint8_t>(first_lanes(count)), x);
}

using Ints = VectorOf<std::int32_t, 16>::Type;

LOCKSTEP_DETAIL_INLINE Ints widen_lanes(VectorOf<std::uint8_t, 16>::Type bytes) {
  return __builtin_bit_cast(Ints,
                            _mm512_maskz_cvtepu8_epi32(0xffff, __builtin_bit_cast(__m128i, bytes)));
}
LOCKSTEP_DETAIL_INLINE Ints widen_lanes(VectorOf<std::uint16_t, 16>::Type halves) {
  return __builtin_bit_cast(
      Ints, _mm512_maskz_cvtepu16_epi32(0xffff, __builtin_bit_cast(__m256i, halves)));
}
LOCKSTEP_DETAIL_INLINE VectorOf<std::uint8_t, 16>::Type low_bytes(Ints x) {
  return __builtin_bit_cast(VectorOf<std::uint8_t, 16>::Type,
                            _mm512_maskz_cvtepi32_epi8(0xffff, __builtin_bit_cast(__m512i, x)));
}

inline constexpr bool keeps_offset = true;

LOCKSTEP_DETAIL_INLINE Ints byte_products(Ints weights, Ints activations) {
  return __builtin_bit_cast(Ints, _mm512_maddubs_epi16(__builtin_bit_cast(__m512i, weights),
                                                       __builtin_bit_cast(__m512i, activations)));
}

LOCKSTEP_DETAIL_INLINE Ints add_pair_products(DotsTag<DotProducts::none> /*with*/, Ints sums,
                                              Ints a, Ints b) {
  return hide(sums + __builtin_bit_cast(Ints, _mm512_madd_epi16(__builtin_bit_cast(__m512i, a),
                                                                __builtin_bit_cast(__m512i, b))));
}

LOCKSTEP_DETAIL_INLINE Ints add_widened(Ints sums, Ints halves) {
  return add_pair_products(DotsTag<DotProducts::none>{}, sums, halves, Ints{} + 0x10001);
}

// AVX-512 VNNI. Written in assembly, it needs no further copy of the kernels.
inline constexpr DotProducts most_dots = DotProducts::words;

LOCKSTEP_DETAIL_INLINE Ints add_byte_products(DotsTag<most_dots> /*with*/, Ints sums, Ints weights,
                                              Ints activations) {
  asm("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sums) : "v"(weights), "v"(activations));
  return sums;
}

LOCKSTEP_DETAIL_INLINE Ints add_pair_products(DotsTag<most_dots> /*with*/, Ints sums, Ints a,
                                              Ints b) {
  asm("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw look_up(Raw bytes, Raw indices) {
  return __builtin_bit_cast(Raw, _mm_shuffle_epi8(__builtin_bit_cast(__m128i, bytes),
                                                  __builtin_bit_cast(__m128i, indices)));
}

#include "lockstep/kernels/simd/all.inc"

}  // namespace
}  // namespace lockstep::detail::avx512

LOCKSTEP_DETAIL_END_TARGET

#endif
