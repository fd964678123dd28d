#pragma once

// Ops that add, remove, repeat or split dimensions. They take any dtype.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <vector>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/reshape.hpp"

namespace lockstep {
namespace detail {

/// One size of a shape, of any integer type, or -1 for a size that is to be worked out.
struct Extent {
  std::optional<std::size_t> size;

  template <std::integral Integer>
  Extent(Integer value) : size(static_cast<std::size_t>(value)) {
    if constexpr (std::is_signed_v<Integer>) {
      if (value < -1) {
        fail("a size must be -1 or more, but it is ", value);
      }
      size = value == -1 ? std::nullopt : size;
    }
  }
};

}  // namespace detail

/// One size may be -1, which takes whatever the others leave.
Tensor reshape(const Tensor& x, std::initializer_list<detail::Extent> sizes);

/// Inserts a dimension of size 1, which is dimension `dim` of the result.
Tensor unsqueeze(const Tensor& x, int dim);

/// Removes dimension `dim` if its size is 1.
Tensor squeeze(const Tensor& x, int dim);

/// Removes every dimension of size 1.
Tensor squeeze(const Tensor& x);

/// Broadcasts `x` to `shape`. Unlike PyTorch's, the result is a copy.
Tensor expand(const Tensor& x, const Shape& shape);

/// A size of -1 stays as it is in `x`.
Tensor expand(const Tensor& x, std::initializer_list<detail::Extent> sizes);

/// Joins tensors of one shape along a new dimension.
Tensor stack(const std::vector<Tensor>& parts, int dim = 0);

/// Cuts dimension `dim` into pieces of its size over `chunks`, rounded up. As in PyTorch, the last
/// may be shorter, and there may be fewer than `chunks`.
std::vector<Tensor> chunk(const Tensor& x, std::size_t chunks, int dim = 0);

/// One index of dimension `dim`, which is dropped. A negative `index` counts from the end.
Tensor select(const Tensor& x, int dim, std::int64_t index);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/dimensions.ipp"
#endif
