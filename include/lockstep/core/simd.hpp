#pragma once

#include <cstddef>

namespace lockstep::detail {

/// The compiler's vector of `Count` elements. It has the arithmetic operators, comparisons, `?:`
/// and `[]`. How it is passed to a function depends on `-march`, so no function that files share
/// may take or return one of more than 16 bytes.
template <class T, std::size_t Count>
struct VectorOf {
  using Type [[gnu::vector_size(Count * sizeof(T))]] = T;
};

}  // namespace lockstep::detail
