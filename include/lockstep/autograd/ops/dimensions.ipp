#pragma once

#include <algorithm>
#include <iterator>
#include <utility>

#include "lockstep/autograd/ops/dimensions.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

LOCKSTEP_INLINE Tensor reshape(const Tensor& x, std::initializer_list<detail::Extent> sizes) {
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

LOCKSTEP_INLINE Tensor unsqueeze(const Tensor& x, int dim) {
  const int rank = static_cast<int>(x.shape().size()) + 1;
  if (dim < -rank || dim >= rank) {
    detail::fail("unsqueeze: shape ", detail::describe(x.shape()), " cannot get a dimension ", dim);
  }
  Shape shape = x.shape();
  shape.insert(std::next(shape.begin(), dim < 0 ? dim + rank : dim), 1);
  return reshape(x, std::move(shape));
}

LOCKSTEP_INLINE Tensor squeeze(const Tensor& x, int dim) {
  Shape shape = x.shape();
  const auto at = std::next(shape.begin(),
                            static_cast<std::ptrdiff_t>(detail::dimension_of("squeeze", x, dim)));
  if (*at == 1) {
    shape.erase(at);
  }
  return reshape(x, std::move(shape));
}

LOCKSTEP_INLINE Tensor squeeze(const Tensor& x) {
  Shape shape = x.shape();
  std::erase(shape, std::size_t{1});
  return reshape(x, std::move(shape));
}

LOCKSTEP_INLINE Tensor expand(const Tensor& x, const Shape& shape) {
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

LOCKSTEP_INLINE Tensor expand(const Tensor& x, std::initializer_list<detail::Extent> sizes) {
  Shape shape;
  for (const detail::Extent& extent : sizes) {
    const int dim = static_cast<int>(shape.size()) - static_cast<int>(sizes.size());
    shape.push_back(extent.size ? *extent.size : x.shape()[detail::dimension_of("expand", x, dim)]);
  }
  return expand(x, shape);
}

LOCKSTEP_INLINE Tensor stack(const std::vector<Tensor>& parts, int dim) {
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

LOCKSTEP_INLINE std::vector<Tensor> chunk(const Tensor& x, std::size_t chunks, int dim) {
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

LOCKSTEP_INLINE Tensor select(const Tensor& x, int dim, std::int64_t index) {
  const auto length = static_cast<std::int64_t>(x.shape()[detail::dimension_of("select", x, dim)]);
  if (index < -length || index >= length) {
    detail::fail("select: dimension ", dim, " of shape ", detail::describe(x.shape()),
                 " has no index ", index);
  }
  const auto at = static_cast<std::size_t>(index < 0 ? index + length : index);
  return squeeze(slice(x, dim, at, at + 1), dim);
}

}  // namespace lockstep
