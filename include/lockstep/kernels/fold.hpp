#pragma once

// Adding up gradients and reading the result, in whichever floating-point type they are held.

#include <array>
#include <cstddef>

#include "lockstep/core/range.hpp"
#include "lockstep/kernels/convert.hpp"
#include "lockstep/kernels/vec.hpp"

namespace lockstep::detail {

/// `to = from * factor`, with the product formed in the wider of the two types, or in float.
inline void scale_values(const void* from, DType from_type, double factor, void* to, DType to_type,
                         std::size_t count) {
  if (size_of(from_type) == 2 || size_of(to_type) == 2) {
    for_each_window({0, count}, 1024, [&](Range window) {
      std::array<float, 1024> wide;
      convert(static_cast<const std::byte*>(from) + window.begin * size_of(from_type), from_type,
              wide.data(), DType::float32, window.size());
      scale_values(wide.data(), DType::float32, factor, wide.data(), DType::float32, window.size());
      convert(wide.data(), DType::float32,
              static_cast<std::byte*>(to) + window.begin * size_of(to_type), to_type,
              window.size());
    });
    return;
  }
  dispatch(to_type, [&]<class T>(T) {
    const auto body = [by = static_cast<T>(factor)](Vec<T>& out, Vec<T>& in) { out = in * by; };
    each(count, body, write_only(static_cast<T*>(to)), static_cast<const T*>(from));
  });
}

/// `sum = left + right`, rounded to `dtype`.
inline void add_values(const void* left, const void* right, void* sum, DType dtype,
                       std::size_t count) {
  if (size_of(dtype) == 2) {
    for_each_window({0, count}, 1024, [&](Range window) {
      std::array<float, 1024> first;
      std::array<float, 1024> second;
      const std::size_t at = window.begin * 2;
      const DType wide = DType::float32;
      convert(static_cast<const std::byte*>(left) + at, dtype, first.data(), wide, window.size());
      convert(static_cast<const std::byte*>(right) + at, dtype, second.data(), wide, window.size());
      add_values(first.data(), second.data(), first.data(), wide, window.size());
      convert(first.data(), wide, static_cast<std::byte*>(sum) + at, dtype, window.size());
    });
    return;
  }
  dispatch(dtype, [&]<class T>(T) {
    const auto body = [](Vec<T>& out, Vec<T>& first, Vec<T>& second) { out = first + second; };
    each(count, body, write_only(static_cast<T*>(sum)), static_cast<const T*>(left),
         static_cast<const T*>(right));
  });
}

}  // namespace lockstep::detail
