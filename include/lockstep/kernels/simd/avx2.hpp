#pragma once

// The kernels for x86-64 with AVX2 and FMA.

#ifdef __x86_64__

#include "lockstep/kernels/vec.hpp"

LOCKSTEP_DETAIL_BEGIN_TARGET("avx2,fma")

namespace lockstep::detail::avx2 {
namespace {

inline constexpr std::size_t vector_bytes = 32;
inline constexpr std::size_t tile_vectors = 2;  // 12 of 16 registers
inline constexpr std::size_t block_bytes = 196608;

using Floats = VectorOf<float, 8>::Type;
using Doubles = VectorOf<double, 4>::Type;

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw hide(Raw x) {
  asm("" : "+x"(x));
  return x;
}

LOCKSTEP_DETAIL_INLINE Floats fuse(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}
LOCKSTEP_DETAIL_INLINE Doubles fuse(Doubles a, Doubles b, Doubles c) {
  return _mm256_fmadd_pd(a, b, c);
}
LOCKSTEP_DETAIL_INLINE Floats fuse_onto(Floats sum, Floats a, Floats b) {
  asm("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
LOCKSTEP_DETAIL_INLINE Doubles fuse_onto(Doubles sum, Doubles a, Doubles b) {
  asm("vfmadd231pd {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
LOCKSTEP_DETAIL_INLINE Floats root(Floats x) {
  return _mm256_sqrt_ps(x);
}
LOCKSTEP_DETAIL_INLINE Doubles root(Doubles x) {
  return _mm256_sqrt_pd(x);
}
LOCKSTEP_DETAIL_INLINE Floats lesser(Floats a, Floats b) {
  return _mm256_min_ps(b, a);
}
LOCKSTEP_DETAIL_INLINE Doubles lesser(Doubles a, Doubles b) {
  return _mm256_min_pd(b, a);
}
LOCKSTEP_DETAIL_INLINE Floats greater(Floats a, Floats b) {
  return _mm256_max_ps(b, a);
}
LOCKSTEP_DETAIL_INLINE Doubles greater(Doubles a, Doubles b) {
  return _mm256_max_pd(b, a);
}

/// All ones in the first `bytes` of a vector, which are whole floats.
LOCKSTEP_DETAIL_INLINE __m256i first_bytes(std::size_t bytes) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(bytes)),
                            _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
}

template <class T, class Raw>
LOCKSTEP_DETAIL_INLINE Raw load_first(const T* from, std::size_t count, Raw padding) {
  const auto* const floats = reinterpret_cast<const float*>(from);
  if (__builtin_expect(count >= vector_bytes / sizeof(T), 1)) {
    return __builtin_bit_cast(Raw, _mm256_loadu_ps(floats));
  }
  const __m256i wanted = first_bytes(count * sizeof(T));
  return __builtin_bit_cast(
      Raw, _mm256_blendv_ps(__builtin_bit_cast(Floats, padding), _mm256_maskload_ps(floats, wanted),
                            _mm256_castsi256_ps(wanted)));
}

template <class T, class Raw>
LOCKSTEP_DETAIL_INLINE void store_first(T* to, std::size_t count, Raw x) {
  auto* const floats = reinterpret_cast<float*>(to);
  if (__builtin_expect(count >= vector_bytes / sizeof(T), 1)) {
    _mm256_storeu_ps(floats, __builtin_bit_cast(Floats, x));
  } else {
    _mm256_maskstore_ps(floats, first_bytes(count * sizeof(T)), __builtin_bit_cast(Floats, x));
  }
}

using Ints = VectorOf<std::int32_t, 8>::Type;

LOCKSTEP_DETAIL_INLINE Ints widen_lanes(VectorOf<std::uint8_t, 8>::Type bytes) {
  return __builtin_bit_cast(
      Ints, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(__builtin_bit_cast(std::int64_t, bytes))));
}
LOCKSTEP_DETAIL_INLINE Ints widen_lanes(VectorOf<std::uint16_t, 8>::Type halves) {
  return __builtin_bit_cast(Ints, _mm256_cvtepu16_epi32(__builtin_bit_cast(__m128i, halves)));
}
LOCKSTEP_DETAIL_INLINE VectorOf<std::uint8_t, 8>::Type low_bytes(Ints x) {
  const __m256i halves =
      _mm256_shuffle_epi8(__builtin_bit_cast(__m256i, x), _mm256_set1_epi32(0x0c080400));
  const __m128i both =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  return __builtin_bit_cast(VectorOf<std::uint8_t, 8>::Type, _mm_cvtsi128_si64(both));
}

inline constexpr bool keeps_offset = true;

LOCKSTEP_DETAIL_INLINE Ints byte_products(Ints weights, Ints activations) {
  return __builtin_bit_cast(Ints, _mm256_maddubs_epi16(__builtin_bit_cast(__m256i, weights),
                                                       __builtin_bit_cast(__m256i, activations)));
}

LOCKSTEP_DETAIL_INLINE Ints add_pair_products(DotsTag<DotProducts::none> /*with*/, Ints sums,
                                              Ints a, Ints b) {
  Ints products;  // Left to choose, compilers make a tile's products first, and run out of
                  // registers.
  asm("vpmaddwd {%3, %2, %1|%1, %2, %3}\n\tvpaddd {%1, %0, %0|%0, %0, %1}"
      : "+x"(sums), "=&x"(products)
      : "x"(a), "x"(b));
  return sums;
}

LOCKSTEP_DETAIL_INLINE Ints add_widened(Ints sums, Ints halves) {
  // They are read from memory, since a tile has no register to spare.
  static constexpr Ints ones{0x10001, 0x10001, 0x10001, 0x10001,
                             0x10001, 0x10001, 0x10001, 0x10001};
  asm("vpmaddwd {%2, %1, %1|%1, %1, %2}\n\tvpaddd {%1, %0, %0|%0, %0, %1}"
      : "+x"(sums), "+&x"(halves)
      : "m"(ones));
  return sums;
}

// AVX-VNNI. Written in assembly, it needs no further copy of the kernels.
inline constexpr DotProducts most_dots = DotProducts::words;

LOCKSTEP_DETAIL_INLINE Ints add_byte_products(DotsTag<most_dots> /*with*/, Ints sums, Ints weights,
                                              Ints activations) {
  asm("%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+x"(sums) : "x"(weights), "x"(activations));
  return sums;
}

LOCKSTEP_DETAIL_INLINE Ints add_pair_products(DotsTag<most_dots> /*with*/, Ints sums, Ints a,
                                              Ints b) {
  asm("%{vex%} vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw look_up(Raw bytes, Raw indices) {
  return __builtin_bit_cast(Raw, _mm_shuffle_epi8(__builtin_bit_cast(__m128i, bytes),
                                                  __builtin_bit_cast(__m128i, indices)));
}

#include "lockstep/kernels/simd/all.inc"

}  // namespace
}  // namespace lockstep::detail::avx2

LOCKSTEP_DETAIL_END_TARGET

#endif
