#pragma once

// The widest vector of the target.

#include <cstddef>
#include <cstring>

#include "lockstep/core/eigen.hpp"

namespace lockstep::detail {

template <class T>
using Packet = typename Eigen::internal::packet_traits<T>::type;

template <class T>
inline constexpr std::size_t lanes = Eigen::internal::packet_traits<T>::size;

template <class T, std::size_t Count>
struct VectorOf {
  using Type [[gnu::vector_size(Count * sizeof(T))]] = T;
};

/// Has the arithmetic operators, comparisons, `?:` and `[]`. A `T` operand applies to every lane.
template <class T>
using Vec = typename VectorOf<T, lanes<T>>::Type;

template <class T>
Vec<T> load(const T* from) {
  Vec<T> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
void store(T* to, Vec<T> vector) {
  std::memcpy(to, &vector, sizeof vector);
}

}  // namespace lockstep::detail
