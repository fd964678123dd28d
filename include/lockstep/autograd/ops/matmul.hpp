#pragma once

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/reshape.hpp"

namespace lockstep {

/// The matrix product over the last two dimensions; those before them broadcast. A vector counts
/// as a row on the left and as a column on the right, and adds no dimension to the result.
Tensor matmul(const Tensor& left, const Tensor& right);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/matmul.ipp"
#endif
