#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "lockstep/autograd/ops/reshape.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/broadcast.hpp"
#include "lockstep/kernels/fold.hpp"

namespace lockstep {

LOCKSTEP_INLINE Tensor reshape(const Tensor& x, Shape shape) {
  if (detail::element_count(shape) != x.numel() || !x.defined()) {
    detail::fail("reshape: shape ", detail::describe(x.shape()), " has ", x.numel(),
                 " elements, but ", detail::describe(shape), " has ", detail::element_count(shape));
  }
  return record(detail::Access::view(x, 0, std::move(shape)), {x},
                [before = x.shape()](const Tensor& gradient, Gradients& inputs) {
                  inputs.add(0, detail::Access::view(gradient, 0, before));
                });
}

LOCKSTEP_INLINE Tensor flatten(const Tensor& x, int first) {
  const std::size_t dim = detail::dimension_of("flatten", x, first);
  const detail::DimSplit split(x.shape(), dim);
  Shape shape = x.shape();
  shape.resize(dim + 1);
  return reshape(x, detail::with_last(std::move(shape), split.length * split.inner));
}

LOCKSTEP_INLINE Tensor permute(const Tensor& x, const std::vector<int>& order) {
  const std::size_t rank = x.shape().size();
  if (order.size() != rank) {
    detail::fail("permute: shape ", detail::describe(x.shape()), " has ", rank,
                 " dimensions, but the order lists ", order.size());
  }
  const detail::Sizes dense = detail::broadcast_strides(x.shape(), rank);
  Shape shape;
  detail::Sizes strides;
  std::vector<int> inverse(rank, -1);
  for (const int listed : order) {
    const std::size_t dim = detail::dimension_of("permute", x, listed);
    if (std::exchange(inverse[dim], static_cast<int>(shape.size())) != -1) {
      detail::fail("permute: the order lists dimension ", dim, " twice");
    }
    shape.push_back(x.shape()[dim]);
    strides.push_back(dense[dim]);
  }
  const Tensor out = Tensor::empty(shape, x.dtype());
  detail::dispatch_any(x.dtype(), [&]<class T>(T) {
    detail::gather_strided(shape, detail::read<T>(x), strides, detail::write<T>(out));
  });
  return record(out, {x}, [inverse](const Tensor& gradient, Gradients& inputs) {
    inputs.add(0, permute(gradient, inverse));
  });
}

LOCKSTEP_INLINE Tensor transpose(const Tensor& x, int first, int second) {
  std::vector<int> order(x.shape().size());
  std::iota(order.begin(), order.end(), 0);
  const std::size_t one = detail::dimension_of("transpose", x, first);
  const std::size_t other = detail::dimension_of("transpose", x, second);
  std::swap(order[one], order[other]);
  return permute(x, order);
}

namespace detail {

/// Calls `visit(in_whole, in_part, count)` for each contiguous piece of the part of an array of
/// `shape` whose indices along `dim` are `range`. It does so on the rank's threads.
inline void for_each_piece(const Shape& shape, std::size_t dim, Range range,
                           FunctionRef<std::size_t, std::size_t, std::size_t> visit) {
  const DimSplit split(shape, dim);
  const std::size_t count = range.size() * split.inner;
  parallel_ranges("slice", split.outer, count, [&](Range outers) {
    for (std::size_t outer = outers.begin; outer < outers.end; ++outer) {
      visit((outer * split.length + range.begin) * split.inner, outer * count, count);
    }
  });
}

LOCKSTEP_INLINE void paste(const Tensor& part, const Tensor& whole, std::size_t dim,
                           std::size_t begin) {
  const std::size_t size = size_of(whole.dtype());
  const std::byte* const from = Access::bytes(part);
  std::byte* const to = Access::bytes(whole);
  for_each_piece(whole.shape(), dim, {begin, begin + part.shape()[dim]},
                 [&](std::size_t in_whole, std::size_t in_part, std::size_t count) {
                   std::copy_n(from + in_part * size, count * size, to + in_whole * size);
                 });
}

}  // namespace detail

LOCKSTEP_INLINE Tensor slice(const Tensor& x, int dim, std::size_t begin, std::size_t end) {
  const std::size_t along = detail::dimension_of("slice", x, dim);
  if (begin > end || end > x.shape()[along]) {
    detail::fail("slice: [", begin, ", ", end, ") is not within dimension ", dim, " of shape ",
                 detail::describe(x.shape()));
  }
  Shape shape = x.shape();
  shape[along] = end - begin;
  const Tensor out = Tensor::empty(std::move(shape), x.dtype());
  const std::size_t size = size_of(x.dtype());
  const std::byte* const from = detail::Access::bytes(x);
  std::byte* const to = detail::Access::bytes(out);
  detail::for_each_piece(x.shape(), along, {begin, end},
                         [&](std::size_t in_whole, std::size_t in_part, std::size_t count) {
                           std::copy_n(from + in_whole * size, count * size, to + in_part * size);
                         });
  return record(out, {x}, [along, begin, end](const Tensor& gradient, Gradients& inputs) {
    const Tensor whole = detail::accumulator(inputs, 0);
    dispatch(whole.dtype(), [&]<class T>(T) {
      const T* const part = detail::read<T>(gradient);
      T* const sum = detail::write<T>(whole);
      detail::for_each_piece(whole.shape(), along, {begin, end},
                             [&](std::size_t in_whole, std::size_t in_part, std::size_t count) {
                               detail::add_values(part + in_part, sum + in_whole, count);
                             });
    });
  });
}

LOCKSTEP_INLINE Tensor concat(const std::vector<Tensor>& parts, int dim) {
  if (parts.empty()) {
    detail::fail("concat needs at least one tensor");
  }
  const Tensor& first = parts.front();
  const std::size_t along = detail::dimension_of("concat", first, dim);
  Shape shape = first.shape();
  std::vector<std::size_t> starts{0};
  for (const Tensor& part : parts) {
    shape[along] = part.shape().size() == shape.size() ? part.shape()[along] : 0;
    if (part.shape() != shape || part.dtype() != first.dtype()) {
      detail::fail("concat: cannot join ", first.dtype(), " of shape ",
                   detail::describe(first.shape()), " and ", part.dtype(), " of shape ",
                   detail::describe(part.shape()), " along dimension ", dim);
    }
    starts.push_back(starts.back() + shape[along]);
  }
  shape[along] = starts.back();
  const Tensor out = Tensor::empty(std::move(shape), first.dtype());
  for (std::size_t index = 0; index < parts.size(); ++index) {
    detail::paste(parts[index], out, along, starts[index]);
  }
  return record(out, parts, [dim, starts](const Tensor& gradient, Gradients& inputs) {
    for (std::size_t index = 0; index + 1 < starts.size(); ++index) {
      if (inputs.wanted(index)) {
        inputs.add(index, slice(gradient, dim, starts[index], starts[index + 1]));
      }
    }
  });
}

}  // namespace lockstep
