#pragma once

// Finds the table of kernels for this CPU. With `lockstep::compiled` the tables come from that
// library, and their code is not even parsed here.

#include "lockstep/kernels/cpu.hpp"
#include "lockstep/kernels/table.hpp"

#if !defined(LOCKSTEP_COMPILED) && !defined(LOCKSTEP_COMPILED_KERNELS)
#include "lockstep/kernels/simd/avx2.hpp"
#include "lockstep/kernels/simd/avx512.hpp"
#include "lockstep/kernels/simd/baseline.hpp"
#include "lockstep/kernels/simd/neon.hpp"
#endif

namespace lockstep::detail {

/// The CPU must be able to run `set`.
template <class T>
const Kernels<T>& kernels_of([[maybe_unused]] InstructionSet set) {
#if defined(__x86_64__)
  if (set != InstructionSet::baseline) {
    return set == InstructionSet::avx512 ? avx512_kernels<T>() : avx2_kernels<T>();
  }
#elif defined(__aarch64__)
  if (set == InstructionSet::neon) {
    return neon_kernels<T>();
  }
#endif
  return baseline_kernels<T>();
}

template <class T>
const Kernels<T>& kernels() {
  static const Kernels<T>& chosen = kernels_of<T>(instruction_set());
  return chosen;
}

}  // namespace lockstep::detail
