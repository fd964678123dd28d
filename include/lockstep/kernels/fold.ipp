#pragma once

#include <array>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/convert.hpp"
#include "lockstep/kernels/fold.hpp"

namespace lockstep::detail {

/// 16-bit floats are worked on as floats, this many at a time.
inline constexpr std::size_t widened_window = 2048;

LOCKSTEP_INLINE void scale_values(const void* from, DType from_type, double factor, void* to,
                                  DType to_type, std::size_t count) {
  const auto scale = [factor]<class T>(const T* in, T* out, std::size_t part) {
    const auto by = static_cast<T>(factor);
    kernels<T>().combine(Arithmetic::multiply, part, {in}, {&by, true}, out);
  };
  const auto body = [&](const std::byte* source, std::byte* target, std::size_t part) {
    if (size_of(from_type) != 2 && size_of(to_type) != 2) {
      dispatch(to_type, [&]<class T>(T) {
        scale(reinterpret_cast<const T*>(source), reinterpret_cast<T*>(target), part);
      });
      return;
    }
    for_each_window({0, part}, widened_window, [&](Range window) {
      std::array<float, widened_window> wide;
      convert(source + window.begin * size_of(from_type), from_type, wide.data(), DType::float32,
              window.size());
      scale(wide.data(), wide.data(), window.size());
      convert(wide.data(), DType::float32, target + window.begin * size_of(to_type), to_type,
              window.size());
    });
  };
  parallel_front_to_back("scale", from, from_type, to, to_type, count, body);
}

LOCKSTEP_INLINE void add_values(const void* left, const void* right, void* sum, DType dtype,
                                std::size_t count) {
  parallel_ranges("add", count, 1, [&](Range part) {
    if (size_of(dtype) != 2) {
      dispatch(dtype, [&]<class T>(T) {
        kernels<T>().combine(
            Arithmetic::add, part.size(), {static_cast<const T*>(left) + part.begin},
            {static_cast<const T*>(right) + part.begin}, static_cast<T*>(sum) + part.begin);
      });
      return;
    }
    for_each_window(part, widened_window, [&](Range window) {
      std::array<float, widened_window> first;
      std::array<float, widened_window> second;
      const std::size_t at = window.begin * 2;
      const DType wide = DType::float32;
      convert(static_cast<const std::byte*>(left) + at, dtype, first.data(), wide, window.size());
      convert(static_cast<const std::byte*>(right) + at, dtype, second.data(), wide, window.size());
      kernels<float>().combine(Arithmetic::add, window.size(), {first.data()}, {second.data()},
                               first.data());
      convert(first.data(), wide, static_cast<std::byte*>(sum) + at, dtype, window.size());
    });
  });
}

}  // namespace lockstep::detail
