#pragma once

// The entry points of the kernels. Each does one task's work on the calling thread and allocates
// nothing; the headers beside this one cut an op into tasks and call them. An entry is written
// once, in `simd/`, and compiled for each instruction set. Unless it says otherwise, an output may
// be one of the inputs.

#include <cstddef>
#include <cstdint>

#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/args/attention.hpp"
#include "lockstep/kernels/args/elementwise.hpp"
#include "lockstep/kernels/args/exact_digits.hpp"
#include "lockstep/kernels/args/optimizers.hpp"
#include "lockstep/kernels/args/packed.hpp"
#include "lockstep/kernels/args/product.hpp"
#include "lockstep/kernels/args/rows.hpp"

namespace lockstep::detail {

template <class T>
struct Kernels {
  // simd/product.inc
  void (*multiply)(const Product<T>&, T* scratch);
  void (*multiply_row)(const Product<T>&);
  void (*multiply_bf16)(const Product<float, BFloat16Bits>&, float* scratch);
  void (*multiply_bf16_row)(const Product<float, BFloat16Bits>&);

  // simd/codes.inc
  void (*code_activations)(const float* row, const float* factors, std::size_t count, CodedBlock*);
  void (*encode_row)(const Packing&, const float* values, std::uint8_t* row);
  void (*decode_row)(const PackedMatrix&, std::size_t row, float* values);

  // simd/integer_product.inc
  void (*multiply_coded)(const PackedProduct&, const CodedBlock* a, Range strips,
                         std::size_t first_column, float* scratch);
  void (*multiply_coded_row)(const PackedProduct&, const CodedBlock* a, Range columns,
                             float* scratch);

  // simd/attention.inc
  void (*attend)(const AttentionForward<T>&, Range blocks, T* scratch);
  void (*attend_backward)(const AttentionGradient<T>&, const AttentionPart&, T* scratch);

  // simd/rows.inc
  void (*normalize)(const Normalization<T>&, Range rows, T* output);
  void (*normalize_backward)(const Normalization<T>&, Range rows, const NormGradient<T>&);
  void (*softmax)(bool logarithm, std::size_t rows, std::size_t width, const T* x, T* y);
  void (*softmax_backward)(bool logarithm, std::size_t rows, std::size_t width, const T* y,
                           const T* dy, T* dx);
  void (*cross_entropy)(const CrossEntropy<T>&, Range rows, double* losses);
  void (*rotate)(const Rotation&, Range rows, Strided<const T> input, Strided<T> output);

  // simd/sums.inc
  double (*sum)(const T* values, std::size_t count);
  T (*dot)(std::size_t count, const T* left, const T* right);
  void (*add_rows)(std::size_t rows, std::size_t columns, Strided<const T> matrix, T* sums);
  void (*add_squares)(const T* values, std::size_t count, T factor, ExactDigits& sum);

  // simd/elementwise.inc
  void (*fill)(T* values, std::size_t count, T value);
  void (*combine)(Arithmetic, std::size_t count, Term<T> left, Term<T> right, T* out);
  void (*apply)(Function, double exponent, std::size_t count, const T* x, T* y);
  void (*chain)(Function, double exponent, std::size_t count, const T* kept, const T* dy, T* dx);
  void (*activate)(const Gating<T>&, Range elements);
  void (*activate_backward)(const Gating<T>&, const GatingGradient<T>&, Range elements);

  // simd/convert.inc
  void (*widen)(Half, const void* from, void* floats, std::size_t count);
  void (*narrow)(Half, const void* floats, void* to, std::size_t count);

  // simd/noise.inc
  void (*drop)(const DropoutMask&, std::size_t count, const T* input, T* output);
  void (*draw)(const Distribution&, Random key, Range elements, T* values);

  // simd/optimizers.inc
  void (*sgd)(const SgdStep<T>&, std::size_t count, T* weights, const T* grads, T* velocity);
  void (*adam)(const AdamStep<T>&, std::size_t count, T* weights, const T* grads, T* first,
               T* second);
  void (*adam8)(const AdamStep<T>&, std::size_t count, T* weights, const T* grads,
                const CodedMoments<T>&);
  void (*blend_squares)(std::size_t count, T intake, const T* grads, T* variances);
  void (*divide_by_root)(std::size_t count, const T* grads, const T* variances, T factor, T least,
                         T* out);
  void (*descend)(std::size_t count, T kept, T rate, const T* direction, T* weights);
  void (*tally_squares)(std::size_t count, const T* grads, const double* scales,
                        std::int64_t* words);
};

// One of these is defined by each header in `simd/`, on the CPUs that have its instructions.
template <class T>
const Kernels<T>& baseline_kernels();
template <class T>
const Kernels<T>& avx2_kernels();
template <class T>
const Kernels<T>& avx512_kernels();
template <class T>
const Kernels<T>& neon_kernels();

}  // namespace lockstep::detail
