#pragma once

// Ops that add, remove, repeat or split dimensions. They take any dtype.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <type_traits>
#include <utility>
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
inline Tensor reshape(const Tensor& x, std::initializer_list<detail::Extent> sizes) {
  Shape shape;
  std::optional<std::size_t> open;
  for (const detail::Extent& extent : sizes) {
    if (!extent.size && std::exchange(open, shape.size())) {
      detail::fail("reshape: only one size may be -1");
    }
    shape.push_back(extent.size.value_or(1));
  }
  if (open) {
    const std::size_t others = detail::element_count(shape);
    if (others == 0 || x.numel() % others != 0) {
      detail::fail("reshape: no one size can stand for -1, since shape ",
                   detail::describe(x.shape()), " has ", x.numel(),
                   " elements and the other sizes multiply to ", others);
    }
    shape[*open] = x.numel() / others;
  }
  return reshape(x, std::move(shape));
}

/// Inserts a dimension of size 1, which is dimension `dim` of the result.
inline Tensor unsqueeze(const Tensor& x, int dim) {
  const int rank = static_cast<int>(x.shape().size()) + 1;
  if (dim < -rank || dim >= rank) {
    detail::fail("unsqueeze: shape ", detail::describe(x.shape()), " cannot get a dimension ", dim);
  }
  Shape shape = x.shape();
  shape.insert(std::next(shape.begin(), dim < 0 ? dim + rank : dim), 1);
  return reshape(x, std::move(shape));
}

/// Removes dimension `dim` if its size is 1.
inline Tensor squeeze(const Tensor& x, int dim) {
  Shape shape = x.shape();
  const auto at = std::next(shape.begin(),
                            static_cast<std::ptrdiff_t>(detail::dimension_of("squeeze", x, dim)));
  if (*at == 1) {
    shape.erase(at);
  }
  return reshape(x, std::move(shape));
}

/// Removes every dimension of size 1.
inline Tensor squeeze(const Tensor& x) {
  Shape shape = x.shape();
  std::erase(shape, std::size_t{1});
  return reshape(x, std::move(shape));
}

/// Broadcasts `x` to `shape`. Unlike PyTorch's, the result is a copy.
inline Tensor expand(const Tensor& x, const Shape& shape) {
  if (detail::broadcast_shape(x.shape(), shape) != shape) {
    detail::fail("expand: shape ", detail::describe(x.shape()), " does not broadcast to ",
                 detail::describe(shape), ". Only a size of 1 can be repeated");
  }
  if (detail::element_count(shape) == x.numel()) {
    return reshape(x, shape);
  }
  const Tensor out = Tensor::empty(shape, x.dtype());
  detail::dispatch_any(x.dtype(), [&]<class T>(T) {
    detail::gather_strided(shape, detail::read<T>(x),
                           detail::broadcast_strides(x.shape(), shape.size()),
                           detail::write<T>(out));
  });
  return record(out, {x}, [before = x.shape()](const Tensor& gradient, Gradients& inputs) {
    detail::add_unbroadcast(inputs, 0, before, gradient);
  });
}

/// A size of -1 stays as it is in `x`.
inline Tensor expand(const Tensor& x, std::initializer_list<detail::Extent> sizes) {
  Shape shape;
  for (const detail::Extent& extent : sizes) {
    const int dim = static_cast<int>(shape.size()) - static_cast<int>(sizes.size());
    shape.push_back(extent.size ? *extent.size : x.shape()[detail::dimension_of("expand", x, dim)]);
  }
  return expand(x, shape);
}

/// Joins tensors of one shape along a new dimension.
inline Tensor stack(const std::vector<Tensor>& parts, int dim = 0) {
  if (parts.empty()) {
    detail::fail("stack needs at least one tensor");
  }
  std::vector<Tensor> slices;
  slices.reserve(parts.size());
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape() || part.dtype() != parts[0].dtype()) {
      detail::fail("stack: tensor 0 is ", parts[0].dtype(), " of shape ",
                   detail::describe(parts[0].shape()), ", but tensor ", slices.size(), " is ",
                   part.dtype(), " of shape ", detail::describe(part.shape()));
    }
    slices.push_back(unsqueeze(part, dim));
  }
  return concat(slices, dim);
}

/// Cuts dimension `dim` into pieces of its size over `chunks`, rounded up. As in PyTorch, the last
/// may be shorter, and there may be fewer than `chunks`.
inline std::vector<Tensor> chunk(const Tensor& x, std::size_t chunks, int dim = 0) {
  const std::size_t length = x.shape()[detail::dimension_of("chunk", x, dim)];
  if (chunks == 0) {
    detail::fail("chunk: the number of chunks must be at least 1");
  }
  std::vector<Tensor> pieces(length == 0 ? chunks : 0, x);
  detail::for_each_window({0, length}, detail::ceil_div(length, chunks), [&](Range piece) {
    pieces.push_back(slice(x, dim, piece.begin, piece.end));
  });
  return pieces;
}

/// One index of dimension `dim`, which is dropped. A negative `index` counts from the end.
inline Tensor select(const Tensor& x, int dim, std::int64_t index) {
  const auto length = static_cast<std::int64_t>(x.shape()[detail::dimension_of("select", x, dim)]);
  if (index < -length || index >= length) {
    detail::fail("select: dimension ", dim, " of shape ", detail::describe(x.shape()),
                 " has no index ", index);
  }
  const auto at = static_cast<std::size_t>(index < 0 ? index + length : index);
  return squeeze(slice(x, dim, at, at + 1), dim);
}

}  // namespace lockstep
