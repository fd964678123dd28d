#pragma once

// Random tensors and dropout.

#include <cstddef>
#include <string_view>

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {
namespace detail {

double checked_probability(std::string_view what, double probability);

/// The mask for the next `count` elements that dropout meets. An element's fate depends on the
/// seed, the step, the site and its place in the step's whole batch, but never on the rank.
DropoutMask next_dropout_mask(double probability, std::size_t count);

void drop(const DropoutMask& mask, const Tensor& from, const Tensor& to);

}  // namespace detail

/// Standard normal values. The same `random` gives the same tensor.
Tensor randn(Shape shape, Random random, DType dtype = DType::float32);

/// Uniform values in [0, 1).
Tensor rand(Shape shape, Random random, DType dtype = DType::float32);

/// While `training`, zeroes each element with `probability` and scales the others to keep the mean.
/// Backward draws the mask again, so nothing is saved.
Tensor dropout(const Tensor& x, double probability, bool training = true);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/random.ipp"
#endif
