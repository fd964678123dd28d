#pragma once

// Conversion between dtypes. Narrowing rounds to the nearest value, ties to even.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/entry_point.hpp"
#include "lockstep/core/pool.hpp"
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

using Conversion = void (*)(const void* from, void* to, std::size_t count);

/// Null for equal types, and between a 16-bit float and anything but float32.
[[gnu::noinline]] inline Conversion direct_conversion(DType from_type, DType to_type) {
  return dispatch_any(from_type, [&]<class From>(From) {
    return dispatch_any(to_type, []<class To>(To) -> Conversion {
      constexpr bool has_half = sizeof(From) == 2 || sizeof(To) == 2;
      constexpr bool has_float = std::is_same_v<From, float> || std::is_same_v<To, float>;
      if constexpr (std::is_same_v<From, To> || (has_half && !has_float)) {
        return nullptr;
      } else {
        return &convert<From, To>;
      }
    });
  });
}

/// Calls `body(from, to, count)` on parts of two arrays, with the result of going front to back. So
/// values may be narrowed in place, or widened from the end of a buffer: threads then work in
/// waves, each of which overwrites only what earlier ones have read. A dry run skips only large
/// arrays of floats, since indices and scalars steer it.
inline void parallel_front_to_back(std::string_view name, const void* from, DType from_type,
                                   void* to, DType to_type, std::size_t count,
                                   FunctionRef<const std::byte*, std::byte*, std::size_t> body) {
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  const std::size_t from_size = size_of(from_type);
  const std::size_t to_size = size_of(to_type);
  const bool floats = from_type <= DType::float16 && to_type <= DType::float16;
  if (count >= work_grain && floats && dry_run()) {
    return;
  }
  while (count != 0) {
    const auto reading = reinterpret_cast<std::uintptr_t>(source);
    const auto writing = reinterpret_cast<std::uintptr_t>(target);
    std::size_t wave = count;
    if (writing <= reading && (writing != reading || from_size != to_size)) {
      wave = std::min(count, (reading - writing) / to_size);
    }
    if (wave < work_grain || dry_run()) {
      wave = std::min(count, work_grain);
      body(source, target, wave);
    } else {
      parallel_ranges(name, wave, 1, [&](Range part) {
        body(source + part.begin * from_size, target + part.begin * to_size, part.size());
      });
    }
    source += wave * from_size;
    target += wave * to_size;
    count -= wave;
  }
}

/// `to` may overlap `from` only if it does not start after it.
LOCKSTEP_ENTRY_POINT void convert(const void* from, DType from_type, void* to, DType to_type,
                                  std::size_t count) {
  if (const Conversion direct =
          from_type != to_type ? direct_conversion(from_type, to_type) : nullptr) {
    parallel_front_to_back("convert", from, from_type, to, to_type, count, direct);
  } else if (from_type != to_type) {
    const Conversion to_floats = direct_conversion(from_type, DType::float32);
    const Conversion from_floats = direct_conversion(DType::float32, to_type);
    parallel_front_to_back(
        "convert", from, from_type, to, to_type, count,
        [&](const std::byte* source, std::byte* target, std::size_t part) {
          std::array<float, 256> floats;
          for_each_window({0, part}, floats.size(), [&](Range window) {
            to_floats(source + window.begin * size_of(from_type), floats.data(), window.size());
            from_floats(floats.data(), target + window.begin * size_of(to_type), window.size());
          });
        });
  } else if (from != to) {
    parallel_front_to_back("copy", from, from_type, to, to_type, count,
                           [&](const std::byte* source, std::byte* target, std::size_t part) {
                             std::memmove(target, source, part * size_of(to_type));
                           });
  }
}

}  // namespace lockstep::detail
