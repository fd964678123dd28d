#pragma once

// Conversion between dtypes. Narrowing rounds to the nearest value, ties to even.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "lockstep/core/dtype.hpp"

namespace lockstep::detail {

/// Converts the longest run of whole vectors that this target has instructions for, and returns
/// its length. The bits are those of the scalar conversion.
template <class From, class To>
std::size_t convert_vectors([[maybe_unused]] const std::byte* from, [[maybe_unused]] std::byte* to,
                            [[maybe_unused]] std::size_t count) {
  using Words [[gnu::vector_size(32)]] = std::uint32_t;
  using Halves [[gnu::vector_size(16)]] = std::uint16_t;
  std::size_t done = 0;
  if constexpr (std::is_same_v<From, BFloat16> && std::is_same_v<To, float>) {
    for (Halves narrow; done + 8 <= count; done += 8) {
      std::memcpy(&narrow, from + done * 2, sizeof narrow);
      const Words wide = __builtin_convertvector(narrow, Words) << 16U;
      std::memcpy(to + done * 4, &wide, sizeof wide);
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, BFloat16>) {
    for (Words wide; done + 8 <= count; done += 8) {
      std::memcpy(&wide, from + done * 4, sizeof wide);
      const Words rounded = (wide + 0x7fffU + ((wide >> 16U) & 1U)) >> 16U;
      const Words quiet_nan = ((wide >> 16U) & 0x8000U) | 0x7fc0U;
      const Halves narrow =
          __builtin_convertvector((wide & 0x7fffffffU) > 0x7f800000U ? quiet_nan : rounded, Halves);
      std::memcpy(to + done * 2, &narrow, sizeof narrow);
    }
#ifdef __F16C__
  } else if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (__m128i narrow; done + 8 <= count; done += 8) {
      std::memcpy(&narrow, from + done * 2, sizeof narrow);
      const __m256 wide = _mm256_cvtph_ps(narrow);
      std::memcpy(to + done * 4, &wide, sizeof wide);
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    for (__m256 wide; done + 8 <= count; done += 8) {
      std::memcpy(&wide, from + done * 4, sizeof wide);
      const __m128i narrow = _mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT);
      std::memcpy(to + done * 2, &narrow, sizeof narrow);
    }
#endif
  }
  return done;
}

/// `to[i] = from[i]`, front to back, so values may be widened in place from the end of a buffer.
template <class From, class To>
void convert(const void* from, void* to, std::size_t count) {
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  // The 16-bit floats only convert to and from float.
  using Via = std::conditional_t<sizeof(From) == 2 || sizeof(To) == 2, float, To>;
  for (std::size_t index = convert_vectors<From, To>(source, target, count); index < count;
       ++index) {
    From value;
    std::memcpy(static_cast<void*>(&value), source + index * sizeof(From), sizeof value);
    const auto converted = static_cast<To>(static_cast<Via>(value));
    std::memcpy(target + index * sizeof(To), &converted, sizeof converted);
  }
}

inline void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count) {
  if (from_type != to_type) {
    using Convert = void (*)(const void*, void*, std::size_t);
    dispatch_any(from_type, [&]<class From>(From) {
      return dispatch_any(to_type, []<class To>(To) -> Convert { return &convert<From, To>; });
    })(from, to, count);
  } else if (from != to && count != 0) {
    std::memmove(to, from, count * size_of(to_type));
  }
}

}  // namespace lockstep::detail
