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

#include "lockstep/kernels/simd/all.inc"

}  // namespace
}  // namespace lockstep::detail::neon

template <class T>
const lockstep::detail::Kernels<T>& lockstep::detail::neon_kernels() {
  return neon::table<T>;
}

#endif
