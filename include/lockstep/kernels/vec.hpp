#pragma once

// What every instruction set's copy of the kernels needs first. The bodies in `simd/*.inc` are
// included inside a namespace, so they can include nothing themselves.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/simd.hpp"
#include "lockstep/core/unfused.hpp"
#include "lockstep/kernels/args/attention.hpp"
#include "lockstep/kernels/args/elementwise.hpp"
#include "lockstep/kernels/args/exact_digits.hpp"
#include "lockstep/kernels/args/integer_product.hpp"
#include "lockstep/kernels/args/optimizers.hpp"
#include "lockstep/kernels/args/packed.hpp"
#include "lockstep/kernels/args/product.hpp"
#include "lockstep/kernels/args/rows.hpp"
#include "lockstep/kernels/pack.hpp"
#include "lockstep/kernels/tile.hpp"
#include "lockstep/kernels/vec_math.hpp"

#ifdef __x86_64__
// GCC 12's AVX-512 intrinsics start from deliberately undefined vectors and then warn about them
// (GCC bug 105593), even from a system header.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

// For functions that take or return a vector. Without optimisation, inlining only makes more code.
#ifdef __OPTIMIZE__
#define LOCKSTEP_DETAIL_INLINE [[gnu::always_inline]] inline
#else
#define LOCKSTEP_DETAIL_INLINE inline
#endif

// Functions between these two may use the instructions named, whatever the file's own flags.
#define LOCKSTEP_DETAIL_PRAGMA(...) _Pragma(#__VA_ARGS__)
#ifdef __clang__
#define LOCKSTEP_DETAIL_BEGIN_TARGET(features) \
  LOCKSTEP_DETAIL_PRAGMA(                      \
      clang attribute push(__attribute__((target(features))), apply_to = function))
#define LOCKSTEP_DETAIL_END_TARGET LOCKSTEP_DETAIL_PRAGMA(clang attribute pop)
#else
#define LOCKSTEP_DETAIL_BEGIN_TARGET(features) \
  LOCKSTEP_DETAIL_PRAGMA(GCC push_options) LOCKSTEP_DETAIL_PRAGMA(GCC target(features))
#define LOCKSTEP_DETAIL_END_TARGET LOCKSTEP_DETAIL_PRAGMA(GCC pop_options)
#endif
