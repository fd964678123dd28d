#pragma once

// The numbers that an update rule works out once for a step, and applies to every element.

#include <cstddef>
#include <cstdint>

namespace lockstep::detail {

/// g += decay * w;  v = momentum * v + (1 - dampening) * g;
/// w -= rate * (v, or g + momentum * v). With no velocity, w -= rate * g.
template <class T>
struct SgdStep {
  T rate = 0;
  T decay = 0;
  T momentum = 0;
  T one_minus_dampening = 1;
  bool nesterov = false;
};

/// g += decay * w;  m += (1 - beta1) * (g - m);  v = beta2 * v + (1 - beta2) * g * g;
/// w = kept * w - rate * m / (sqrt(v) * unbias + eps)
template <class T>
struct AdamStep {
  T kept = 1;
  T one_minus_beta1 = 0;
  T beta2 = 0;
  T one_minus_beta2 = 0;
  T eps = 0;
  T rate = 0;
  T unbias = 1;
  T decay = 0;
};

/// Adam's moments in one byte each, with a scale for each block.
template <class T>
struct CodedMoments {
  static constexpr std::size_t block = 256;

  std::uint8_t* first_codes = nullptr;   ///< 128, plus or minus up to 127.
  std::uint8_t* second_codes = nullptr;  ///< 0 to 255.
  T* first_scales = nullptr;
  T* second_scales = nullptr;
  const T* dither = nullptr;  ///< [block], added before a code is truncated.
};

}  // namespace lockstep::detail
