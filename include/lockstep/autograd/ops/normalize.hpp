#pragma once

// Ops that rescale each row as a whole: the norms and softmax.

#include "lockstep/autograd/ops/reshape.hpp"

namespace lockstep {

/// Gives each row of `x` mean 0 and variance 1, then applies `weight` and, if defined, `bias`.
Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                  double epsilon = 1e-5);

/// Gives each row of `x` a mean square of 1, then applies `weight`.
Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon = 1e-6);

Tensor softmax(const Tensor& x, int dim = -1);
Tensor log_softmax(const Tensor& x, int dim = -1);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/normalize.ipp"
#endif
