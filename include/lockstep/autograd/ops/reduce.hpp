#pragma once

// Reductions. The order in which they add depends on the shape alone. With a dimension, they drop
// it from the shape, or leave it with size 1 if `keep` is set.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string_view>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/map.hpp"
#include "lockstep/autograd/ops/reshape.hpp"

namespace lockstep {
namespace detail {

inline Shape reduced_shape(Shape shape, std::size_t dim, bool keep) {
  shape[dim] = 1;
  if (!keep) {
    shape.erase(std::next(shape.begin(), static_cast<std::ptrdiff_t>(dim)));
  }
  return shape;
}

/// The elements of `x`, taken to have the shape `small`, broadcast to `shape`. It has no history.
inline Tensor spread_to(const Tensor& x, const Shape& small, const Shape& shape) {
  Tensor spread = Tensor::empty(shape, x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) {
    gather_strided(shape, read<T>(x), broadcast_strides(small, shape.size()), write<T>(spread));
  });
  return spread;
}

/// Sums `x` to `small`, a shape that broadcasts to its own, and gives the result the shape `shown`.
inline Tensor sum_to(const Tensor& x, const Shape& small, const Shape& shown) {
  const Tensor out = Tensor::zeros(shown, x.dtype());
  dispatch(x.dtype(),
           [&]<class T>(T) { add_unbroadcast(x.shape(), read<T>(x), small, write<T>(out)); });
  return record(out, {x}, [small, shape = x.shape()](const Tensor& gradient, Gradients& inputs) {
    inputs.add(0, spread_to(gradient, small, shape));
  });
}

/// For each line of `x` along `dim`, the flat index of its first largest element, or first NaN.
inline Tensor places_of_largest(std::string_view op, const Tensor& x, int dim, bool keep) {
  require_float(op, x);
  const std::size_t along = dimension_of(op, x, dim);
  const DimSplit split(x.shape(), along);
  if (split.length == 0) {
    fail(op, ": dimension ", dim, " of shape ", describe(x.shape()), " is empty");
  }
  Tensor places = Tensor::empty(reduced_shape(x.shape(), along, keep), DType::int64);
  auto* const out = write<std::int64_t>(places);
  dispatch(x.dtype(), [&]<class T>(T) {
    const T* const values = read<T>(x);
    for (std::size_t line = 0; line < places.numel(); ++line) {
      std::size_t best = line / split.inner * split.length * split.inner + line % split.inner;
      const std::size_t end = best + split.length * split.inner;
      for (std::size_t at = best; at < end && !std::isnan(values[best]); at += split.inner) {
        best = values[at] <= values[best] ? best : at;
      }
      out[line] = static_cast<std::int64_t>(best);
    }
  });
  return places;
}

/// The elements of `x` at the flat indices `places`.
inline Tensor pick(const Tensor& x, const Tensor& places) {
  const Tensor out = Tensor::empty(places.shape(), x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) {
    const T* const from = read<T>(x);
    T* to = write<T>(out);
    for (const std::int64_t place : places.values<std::int64_t>()) {
      *to++ = from[place];
    }
  });
  return record(out, {x}, [places](const Tensor& gradient, Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      const T* from = read<T>(gradient);
      T* const to = write<T>(accumulator(inputs, 0));
      for (const std::int64_t place : places.values<std::int64_t>()) {
        to[place] += *from++;
      }
    });
  });
}

/// Gives `top`, the maxima of `x`, a history in which equal elements share the gradient evenly.
/// `small` is its shape with the reduced dimensions kept.
inline Tensor share_among_ties(const Tensor& top, const Tensor& x, const Shape& small) {
  return record(
      top, {x}, [top, small, all = x.detach()](const Tensor& gradient, Gradients& inputs) {
        const auto is_top = [](double at, double most) {
          return at == most || std::isnan(at) ? 1 : 0;
        };
        const Tensor ties = map_elements(is_top, all, spread_to(top, small, all.shape()));
        const Tensor share = gradient / sum_to(ties, small, top.shape());
        const auto if_tied = [](double tied, double part) { return tied != 0 ? part : 0; };
        inputs.add(0, map_elements(if_tied, ties, spread_to(share, small, all.shape())));
      });
}

}  // namespace detail

inline Tensor sum(const Tensor& x) {
  detail::require_float("sum", x);
  return detail::sum_to(x, {}, {});
}

inline Tensor sum(const Tensor& x, int dim, bool keep = false) {
  detail::require_float("sum", x);
  const std::size_t along = detail::dimension_of("sum", x, dim);
  return detail::sum_to(x, detail::reduced_shape(x.shape(), along, true),
                        detail::reduced_shape(x.shape(), along, keep));
}

inline Tensor mean(const Tensor& x) {
  detail::require_float("mean", x);
  return sum(x) / static_cast<double>(x.numel());
}

inline Tensor mean(const Tensor& x, int dim, bool keep = false) {
  detail::require_float("mean", x);
  const std::size_t length = x.shape()[detail::dimension_of("mean", x, dim)];
  return sum(x, dim, keep) / static_cast<double>(length);
}

/// Of equal elements, the first gets the gradient: the one that `argmax` names.
inline Tensor max(const Tensor& x, int dim, bool keep = false) {
  return detail::pick(x, detail::places_of_largest("max", x, dim, keep));
}

/// Equal elements share the gradient evenly.
inline Tensor max(const Tensor& x) {
  detail::require_float("max", x);
  return detail::share_among_ties(max(reshape(x.detach(), {x.numel()}), 0), x, {});
}

/// The int64 index along `dim` of the first largest element.
inline Tensor argmax(const Tensor& x, int dim = -1, bool keep = false) {
  Tensor indices = detail::places_of_largest("argmax", x, dim, keep);
  const detail::DimSplit split(x.shape(), detail::dimension_index(x.shape(), dim));
  for (std::int64_t& index : indices.mutable_values<std::int64_t>()) {
    index = static_cast<std::int64_t>(static_cast<std::size_t>(index) / split.inner % split.length);
  }
  return indices;
}

}  // namespace lockstep
