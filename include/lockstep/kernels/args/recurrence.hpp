#pragma once

// The arguments of the kernels in which a token reads those before it without attention.

#include <cstddef>
#include <cstdint>

namespace lockstep::detail {

/// A depthwise causal convolution, whose tokens may lie anywhere. All matrices have `width`
/// columns.
template <class T>
struct Taps {
  enum class Pass : std::uint8_t { forward, input_gradient, weight_gradient };

  std::size_t tokens = 0;
  std::size_t taps = 0;
  std::size_t width = 0;
  const std::int32_t* sources = nullptr;  ///< [tokens, taps]: a row of the input, or -1.
  Pass pass = Pass::forward;
  /// The pass adds to one of the input, the weight and the output, or to its gradient. These are
  /// the other two, in that order.
  const T* first = nullptr;
  const T* second = nullptr;
  T* sums = nullptr;
};

/// A row of the delta rule's state is padded with zeros to a multiple of this.
inline constexpr std::size_t delta_block = 64;

/// One token in one head of the gated delta rule (Yang et al., 2024):
///
///     recalled = before^T key
///     change   = beta * (value - decay * recalled)
///     after    = decay * before + key change^T
///     output   = after^T query
template <class T>
struct DeltaStep {
  std::size_t keys = 0;    ///< The length of the query and the key.
  std::size_t padded = 0;  ///< That of every other vector.
  const T* query = nullptr;
  const T* key = nullptr;
  const T* value = nullptr;
  T decay = 1;
  T beta = 1;
  const T* before = nullptr;  ///< [keys, padded]
  T* after = nullptr;         ///< It may be `before`.
  T* recalled = nullptr;
  T* output = nullptr;
};

template <class T>
struct DeltaGradient {
  const T* output = nullptr;
  T* state = nullptr;  ///< That of `after`, which becomes that of `before`.
  T* query = nullptr;  ///< This and the key's are added to.
  T* key = nullptr;
  T* value = nullptr;
  T* decay = nullptr;
  T* beta = nullptr;
  T* spare = nullptr;  ///< Two vectors.
};

}  // namespace lockstep::detail
