#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/pool.hpp"
#include "lockstep/kernels/convert.hpp"

namespace lockstep::detail {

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

LOCKSTEP_INLINE void parallel_front_to_back(
    std::string_view name, const void* from, DType from_type, void* to, DType to_type,
    std::size_t count, FunctionRef<const std::byte*, std::byte*, std::size_t> body) {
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

LOCKSTEP_INLINE void convert(const void* from, DType from_type, void* to, DType to_type,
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
