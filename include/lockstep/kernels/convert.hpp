#pragma once

// Conversion between dtypes. Narrowing rounds to the nearest value, ties to even.

#include <cstddef>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

/// `to[i] = from[i]`, front to back, on the calling thread.
template <class From, class To>
void convert(const void* from, void* to, std::size_t count) {
  constexpr Half half =
      std::is_same_v<From, Float16> || std::is_same_v<To, Float16> ? Half::float16 : Half::bfloat16;
  if constexpr (sizeof(From) == 2 && std::is_same_v<To, float>) {
    kernels<float>().widen(half, from, to, count);
  } else if constexpr (std::is_same_v<From, float> && sizeof(To) == 2) {
    kernels<float>().narrow(half, from, to, count);
  } else {
    // The 16-bit floats only convert to and from float.
    using Via = std::conditional_t<sizeof(From) == 2 || sizeof(To) == 2, float, To>;
    for (std::size_t index = 0; index < count; ++index) {
      From value;
      std::memcpy(static_cast<void*>(&value),
                  static_cast<const std::byte*>(from) + index * sizeof(From), sizeof value);
      const auto converted = static_cast<To>(static_cast<Via>(value));
      std::memcpy(static_cast<std::byte*>(to) + index * sizeof(To), &converted, sizeof converted);
    }
  }
}

/// Calls `body(from, to, count)` on parts of two arrays, with the result of going front to back. So
/// values may be narrowed in place, or widened from the end of a buffer: threads then work in
/// waves, each of which overwrites only what earlier ones have read. A dry run skips only large
/// arrays of floats, since indices and scalars steer it.
void parallel_front_to_back(std::string_view name, const void* from, DType from_type, void* to,
                            DType to_type, std::size_t count,
                            FunctionRef<const std::byte*, std::byte*, std::size_t> body);

/// `to` may overlap `from` only if it does not start after it.
void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/kernels/convert.ipp"
#endif
