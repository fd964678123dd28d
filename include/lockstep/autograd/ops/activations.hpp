#pragma once

// More functions of each element. Those that need an exponential or a logarithm take it from the
// ops that have a vector kernel.

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/functions.hpp"

namespace lockstep {

/// log(1 + x), which keeps its digits near 0.
Tensor log1p(const Tensor& x);

/// log(1 + e^(beta x)) / beta, which neither overflows nor loses its tail.
Tensor softplus(const Tensor& x, double beta = 1);

Tensor logsigmoid(const Tensor& x);
Tensor mish(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);

/// x above 0, and alpha (e^x - 1) below.
Tensor elu(const Tensor& x, double alpha = 1);

/// x, kept within [0, 6].
Tensor relu6(const Tensor& x);

/// relu6(x + 3) / 6
Tensor hardsigmoid(const Tensor& x);

Tensor hardswish(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/activations.ipp"
#endif
