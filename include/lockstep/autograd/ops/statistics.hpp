#pragma once

// Variance, standard deviation and logsumexp, over one dimension or several.

#include "lockstep/autograd/ops/extremes.hpp"
#include "lockstep/autograd/ops/functions.hpp"
#include "lockstep/autograd/ops/reduce.hpp"

namespace lockstep {

/// The squared deviations from the mean, summed and divided by their number less `correction`.
Tensor var(const Tensor& x, const detail::Dimensions& dims, bool keep = false,
           double correction = 1);

Tensor var(const Tensor& x);

/// PyTorch's `std`, the square root of `var`.
Tensor stddev(const Tensor& x, const detail::Dimensions& dims, bool keep = false,
              double correction = 1);

Tensor stddev(const Tensor& x);

/// log(sum(exp(x))), which does not overflow.
Tensor logsumexp(const Tensor& x, const detail::Dimensions& dims, bool keep = false);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/statistics.ipp"
#endif
