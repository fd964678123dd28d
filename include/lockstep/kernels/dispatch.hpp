#pragma once

// The list of kernels. Each does one task's work on the calling thread and allocates nothing; the
// headers beside this one cut an op into tasks and call them. A kernel is written once, in `simd/`,
// and compiled for each instruction set, but only if the program calls it. Unless it says
// otherwise, an output may be one of the inputs.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/args/attention.hpp"
#include "lockstep/kernels/args/elementwise.hpp"
#include "lockstep/kernels/args/exact_digits.hpp"
#include "lockstep/kernels/args/integer_product.hpp"
#include "lockstep/kernels/args/optimizers.hpp"
#include "lockstep/kernels/args/packed.hpp"
#include "lockstep/kernels/args/product.hpp"
#include "lockstep/kernels/args/recurrence.hpp"
#include "lockstep/kernels/args/rows.hpp"
#include "lockstep/kernels/cpu.hpp"

// The body of a function that returns the copy of the kernel `name` for `set`. With
// `lockstep::compiled` it comes from that library, and the kernels are not even parsed here.
#if defined(LOCKSTEP_COMPILED)
#define LOCKSTEP_DETAIL_CHOOSE(name) ;
#elif defined(__x86_64__)
#include "lockstep/kernels/simd/avx2.hpp"
#include "lockstep/kernels/simd/avx512.hpp"
#include "lockstep/kernels/simd/baseline.hpp"
#define LOCKSTEP_DETAIL_CHOOSE(name)                                \
  {                                                                 \
    return set == InstructionSet::avx512 ? Pointer{avx512::name}    \
           : set == InstructionSet::avx2 ? Pointer{avx2::name}      \
                                         : Pointer{baseline::name}; \
  }
#elif defined(__aarch64__)
#include "lockstep/kernels/simd/baseline.hpp"
#include "lockstep/kernels/simd/neon.hpp"
#define LOCKSTEP_DETAIL_CHOOSE(name) \
  { return set == InstructionSet::neon ? Pointer{neon::name} : Pointer{baseline::name}; }
#else
#include "lockstep/kernels/simd/baseline.hpp"
#define LOCKSTEP_DETAIL_CHOOSE(name) \
  { return baseline::name; }
#endif

// A member that converts to a pointer to the kernel, and so can be called like it. The conversion
// is a member of a template, so it and the kernel are instantiated only where they are used.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a name and a type.
#define LOCKSTEP_DETAIL_KERNEL(name, Signature)                             \
  struct name##_kernel {                                                    \
    using Pointer = std::add_pointer_t<Signature>;                          \
    InstructionSet set;                                                     \
    [[gnu::noinline]] operator Pointer() const LOCKSTEP_DETAIL_CHOOSE(name) \
  } name = {instructions}
// NOLINTEND(bugprone-macro-parentheses)

namespace lockstep::detail {

template <class T>
struct Kernels {
  InstructionSet instructions;

  // simd/product.inc
  LOCKSTEP_DETAIL_KERNEL(multiply, void(const Product<T>&, T* scratch));
  LOCKSTEP_DETAIL_KERNEL(multiply_row, void(const Product<T>&));
  LOCKSTEP_DETAIL_KERNEL(multiply_bf16, void(const Product<float, BFloat16Bits>&, float* scratch));
  LOCKSTEP_DETAIL_KERNEL(multiply_bf16_row, void(const Product<float, BFloat16Bits>&));

  // simd/codes.inc
  LOCKSTEP_DETAIL_KERNEL(encode_row, void(const Packing&, const float* values, std::uint8_t* row));
  LOCKSTEP_DETAIL_KERNEL(decode_row, void(const PackedMatrix&, std::size_t row, float* values));

  // simd/packed_product.inc
  LOCKSTEP_DETAIL_KERNEL(multiply_coded_row,
                         void(const MixedProduct&, Range columns, float* scratch));

  // simd/integer_product.inc
  LOCKSTEP_DETAIL_KERNEL(multiply_integers, void(const MixedProduct&, Range rows, Range columns,
                                                 DotProducts, float* scratch));

  // simd/attention.inc
  LOCKSTEP_DETAIL_KERNEL(attend, void(const AttentionForward<T>&, Range blocks, T* scratch));
  LOCKSTEP_DETAIL_KERNEL(attend_backward,
                         void(const AttentionGradient<T>&, const AttentionPart&, T* scratch));

  // simd/recurrence.inc
  LOCKSTEP_DETAIL_KERNEL(add_taps, void(const Taps<T>&, Range columns));
  LOCKSTEP_DETAIL_KERNEL(delta_step, void(const DeltaStep<T>&));
  LOCKSTEP_DETAIL_KERNEL(delta_step_backward, void(const DeltaStep<T>&, const DeltaGradient<T>&));

  // simd/rows.inc
  LOCKSTEP_DETAIL_KERNEL(normalize, void(const Normalization<T>&, Range rows, T* output));
  LOCKSTEP_DETAIL_KERNEL(normalize_backward,
                         void(const Normalization<T>&, Range rows, const NormGradient<T>&));
  LOCKSTEP_DETAIL_KERNEL(softmax, void(bool logarithm, std::size_t rows, std::size_t width,
                                       const T* x, T* y));
  LOCKSTEP_DETAIL_KERNEL(softmax_backward, void(bool logarithm, std::size_t rows, std::size_t width,
                                                const T* y, const T* dy, T* dx));
  LOCKSTEP_DETAIL_KERNEL(cross_entropy, void(const CrossEntropy<T>&, Range rows, double* losses));
  LOCKSTEP_DETAIL_KERNEL(rotate, void(const Rotation&, Range rows, Strided<const T> input,
                                      Strided<T> output));

  // simd/sums.inc
  LOCKSTEP_DETAIL_KERNEL(sum, double(const T* values, std::size_t count));
  LOCKSTEP_DETAIL_KERNEL(dot, T(std::size_t count, const T* left, const T* right));
  LOCKSTEP_DETAIL_KERNEL(add_rows, void(std::size_t rows, std::size_t columns,
                                        Strided<const T> matrix, T* sums));
  LOCKSTEP_DETAIL_KERNEL(add_squares,
                         void(const T* values, std::size_t count, T factor, ExactDigits& sum));

  // simd/elementwise.inc
  LOCKSTEP_DETAIL_KERNEL(fill, void(T* values, std::size_t count, T value));
  LOCKSTEP_DETAIL_KERNEL(combine,
                         void(Arithmetic, std::size_t count, Term<T> left, Term<T> right, T* out));
  LOCKSTEP_DETAIL_KERNEL(activate, void(const Gating<T>&, Range elements));
  LOCKSTEP_DETAIL_KERNEL(activate_backward,
                         void(const Gating<T>&, const GatingGradient<T>&, Range elements));

  // simd/convert.inc
  LOCKSTEP_DETAIL_KERNEL(widen, void(Half, const void* from, void* floats, std::size_t count));
  LOCKSTEP_DETAIL_KERNEL(narrow, void(Half, const void* floats, void* to, std::size_t count));

  // simd/noise.inc
  LOCKSTEP_DETAIL_KERNEL(drop,
                         void(const DropoutMask&, std::size_t count, const T* input, T* output));
  LOCKSTEP_DETAIL_KERNEL(draw, void(const Distribution&, Random key, Range elements, T* values));

  // simd/optimizers.inc
  LOCKSTEP_DETAIL_KERNEL(sgd, void(const SgdStep<T>&, std::size_t count, T* weights, const T* grads,
                                   T* velocity));
  LOCKSTEP_DETAIL_KERNEL(adam, void(const AdamStep<T>&, std::size_t count, T* weights,
                                    const T* grads, T* first, T* second));
  LOCKSTEP_DETAIL_KERNEL(adam8, void(const AdamStep<T>&, std::size_t count, T* weights,
                                     const T* grads, const CodedMoments<T>&));
  LOCKSTEP_DETAIL_KERNEL(blend_squares,
                         void(std::size_t count, T one_minus_beta2, const T* grads, T* variances));
  LOCKSTEP_DETAIL_KERNEL(divide_by_root, void(std::size_t count, const T* grads, const T* variances,
                                              T factor, T least, T* out));
  LOCKSTEP_DETAIL_KERNEL(descend,
                         void(std::size_t count, T kept, T rate, const T* direction, T* weights));
  LOCKSTEP_DETAIL_KERNEL(tally_squares, void(std::size_t count, const T* grads,
                                             const double* scales, std::int64_t* words));
};

/// The kernels of one elementwise function, also in simd/elementwise.inc.
template <class T, Function F>
struct FunctionKernels {
  InstructionSet instructions = cpu_level().set;

  LOCKSTEP_DETAIL_KERNEL(apply, void(FunctionTag<F>, double exponent, std::size_t count, const T* x,
                                     T* y));
  LOCKSTEP_DETAIL_KERNEL(chain, void(FunctionTag<F>, double exponent, std::size_t count,
                                     const T* kept, const T* dy, T* dx));
};

#undef LOCKSTEP_DETAIL_KERNEL
#undef LOCKSTEP_DETAIL_CHOOSE

/// The CPU must be able to run `set`.
template <class T>
Kernels<T> kernels_of(InstructionSet set) {
  return {set};
}

template <class T>
const Kernels<T>& kernels() {
  static const Kernels<T> chosen = kernels_of<T>(cpu_level().set);
  return chosen;
}

}  // namespace lockstep::detail
