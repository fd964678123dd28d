#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/kernels/args/matrix.hpp"

namespace lockstep::detail {

template <class T>
struct Normalization {
  std::size_t rows = 0;
  std::size_t width = 0;
  const T* input = nullptr;   ///< [rows, width]
  const T* weight = nullptr;  ///< [width]
  const T* bias = nullptr;    ///< [width], or null
  double epsilon = 0;
  bool centred = true;  ///< False for RMSNorm.
};

/// The gradients of a `Normalization`. Those that are null are not wanted.
template <class T>
struct NormGradient {
  const T* output = nullptr;
  T* input = nullptr;
  bool accumulate = false;  ///< Into `input`. The other two are overwritten.
  T* weight = nullptr;
  T* bias = nullptr;
};

template <class T>
struct CrossEntropy {
  std::size_t classes = 0;
  Strided<const T> logits{};
  const std::int32_t* targets = nullptr;  ///< Each is a class, or `ignored`.
  std::int64_t ignored = 0;
  Strided<T> gradient{};  ///< Or null.
};

struct Rotation {
  std::size_t batch = 0;
  std::size_t positions = 0;
  std::size_t heads = 0;
  std::span<const double> frequencies{};  ///< [head_size / 2], in radians per position.
  bool backward = false;
  const std::int32_t* position_ids = nullptr;  ///< [batch, positions]; else they count up.
  double factor = 1;                           ///< Multiplies the result.
  std::size_t unturned = 0;  ///< The elements of a head after its pairs, which are not written.
};

}  // namespace lockstep::detail
