#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lockstep/autograd/ops/extremes.hpp"
#include "lockstep/autograd/ops/map.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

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

LOCKSTEP_INLINE Tensor pick(const Tensor& x, const Tensor& places) {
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

LOCKSTEP_INLINE Tensor max(const Tensor& x, int dim, bool keep) {
  return detail::pick(x, detail::places_of_largest("max", x, dim, keep));
}

LOCKSTEP_INLINE Tensor max(const Tensor& x) {
  detail::require_float("max", x);
  return detail::share_among_ties(max(reshape(x.detach(), {x.numel()}), 0), x, {});
}

LOCKSTEP_INLINE Tensor argmax(const Tensor& x, int dim, bool keep) {
  Tensor indices = detail::places_of_largest("argmax", x, dim, keep);
  const detail::DimSplit split(x.shape(), detail::dimension_index(x.shape(), dim));
  for (std::int64_t& index : indices.mutable_values<std::int64_t>()) {
    index = static_cast<std::int64_t>(static_cast<std::size_t>(index) / split.inner % split.length);
  }
  return indices;
}

namespace detail {

inline Tensor shared_max(std::string_view op, const Tensor& x, const Dimensions& dims, bool keep) {
  Shape small = x.shape();
  for (const int dim : dims.of(op, x)) {
    small[static_cast<std::size_t>(dim)] = 1;
  }
  return share_among_ties(dims.reduce(op, x.detach(), keep, max), x, small);
}

}  // namespace detail

LOCKSTEP_INLINE Tensor max(const Tensor& x, const detail::Dimensions& dims, bool keep) {
  return dims.listed.size() == 1 ? dims.reduce("max", x, keep, max)
                                 : detail::shared_max("max", x, dims, keep);
}

namespace detail {

namespace nn_only {

LOCKSTEP_INLINE Tensor min(const Tensor& x, const Dimensions& dims, bool keep) {
  require_float("min", x);
  return dims.listed.size() == 1 ? -dims.reduce("min", -x, keep, max)
                                 : -shared_max("min", -x, dims, keep);
}

LOCKSTEP_INLINE Tensor min(const Tensor& x) {
  require_float("min", x);
  return -max(-x);
}

LOCKSTEP_INLINE Tensor argmin(const Tensor& x, int dim, bool keep) {
  require_float("argmin", x);
  return argmax(-x.detach(), dim, keep);
}

LOCKSTEP_INLINE Tensor amax(const Tensor& x, const Dimensions& dims, bool keep) {
  return shared_max("amax", x, dims, keep);
}

LOCKSTEP_INLINE Tensor amin(const Tensor& x, const Dimensions& dims, bool keep) {
  require_float("amin", x);
  return -shared_max("amin", -x, dims, keep);
}

}  // namespace nn_only

}  // namespace detail

}  // namespace lockstep
