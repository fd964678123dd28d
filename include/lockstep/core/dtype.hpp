#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string_view>
#include <type_traits>

#include "lockstep/core/eigen.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {

using BFloat16 = Eigen::bfloat16;
using Float16 = Eigen::half;

/// Arithmetic is float32 or float64. The 16-bit floats are for holding and sending.
enum class DType : std::uint8_t { float32, float64, bfloat16, float16, int32, int64, uint8 };

constexpr std::size_t size_of(DType dtype) {
  constexpr std::array<std::size_t, 7> sizes{4, 8, 2, 2, 4, 8, 1};
  return sizes.at(static_cast<std::size_t>(dtype));
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 7> names{"float32", "float64", "bfloat16", "float16",
                                                  "int32",   "int64",   "uint8"};
  return names.at(static_cast<std::size_t>(dtype));
}

inline std::ostream& operator<<(std::ostream& out, DType dtype) {
  return out << name_of(dtype);
}

namespace detail {

template <class T>
constexpr DType find_dtype() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::float64;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::bfloat16;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::float16;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4) {
    return sizeof(T) == 4 ? DType::int32 : DType::int64;
  } else {
    static_assert(
        std::is_same_v<T, std::byte> || std::is_same_v<T, std::uint8_t> || std::is_same_v<T, char>,
        "Lockstep holds float, double, BFloat16, Float16, int32_t, int64_t and bytes");
    return DType::uint8;
  }
}

}  // namespace detail

template <class T>
inline constexpr DType dtype_of = detail::find_dtype<std::remove_cv_t<T>>();

/// Calls `visit(T{})` with `T` float or double, as `dtype` says. This is how untemplated code
/// reaches a kernel: `dispatch(x.dtype(), [&]<class T>(T) { ... })`.
template <class Visit>
decltype(auto) dispatch(DType dtype, Visit&& visit) {
  if (dtype == DType::float64) {
    return visit(double{});
  }
  if (dtype != DType::float32) {
    detail::fail("arithmetic needs float32 or float64 values, but these are ", dtype);
  }
  return visit(float{});
}

namespace detail {

/// `dispatch` over the four floating-point types.
template <class Visit>
decltype(auto) dispatch_held(DType dtype, Visit&& visit) {
  if (dtype == DType::bfloat16) {
    return visit(BFloat16{});
  }
  if (dtype == DType::float16) {
    return visit(Float16{});
  }
  return dispatch(dtype, visit);
}

/// `dispatch` over every type.
template <class Visit>
decltype(auto) dispatch_any(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::int32:
      return visit(std::int32_t{});
    case DType::int64:
      return visit(std::int64_t{});
    case DType::uint8:
      return visit(std::uint8_t{});
    default:
      return dispatch_held(dtype, visit);
  }
}

}  // namespace detail
}  // namespace lockstep
