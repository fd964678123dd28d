#pragma once

// The largest and smallest elements, and their indices. `keep` is as for `sum`.

#include "lockstep/autograd/ops/reduce.hpp"

namespace lockstep {
namespace detail {

/// The elements of `x` at the flat indices `places`.
Tensor pick(const Tensor& x, const Tensor& places);

}  // namespace detail

/// Of equal elements, the first gets the gradient: the one that `argmax` names.
Tensor max(const Tensor& x, int dim, bool keep = false);

/// Equal elements share the gradient evenly.
Tensor max(const Tensor& x);

/// The int64 index along `dim` of the first largest element.
Tensor argmax(const Tensor& x, int dim = -1, bool keep = false);

/// Over several dimensions this is `amax`. Along one, the first of equal elements gets the
/// gradient.
Tensor max(const Tensor& x, const detail::Dimensions& dims, bool keep = false);

// lockstep/nn.hpp makes these public.
namespace detail::nn_only {

Tensor min(const Tensor& x, const Dimensions& dims, bool keep = false);
Tensor min(const Tensor& x);
Tensor argmin(const Tensor& x, int dim = -1, bool keep = false);

/// Equal elements share the gradient evenly, here and in `amin`.
Tensor amax(const Tensor& x, const Dimensions& dims, bool keep = false);

Tensor amin(const Tensor& x, const Dimensions& dims, bool keep = false);

}  // namespace detail::nn_only
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/extremes.ipp"
#endif
