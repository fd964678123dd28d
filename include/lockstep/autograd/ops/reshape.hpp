#pragma once

// Ops that move elements without changing them. They take any dtype. Tensors are contiguous, so
// `reshape` and `flatten` share their input's elements and the others copy.

#include <cstddef>
#include <vector>

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

Tensor reshape(const Tensor& x, Shape shape);

/// Joins dimension `first` and all after it into one.
Tensor flatten(const Tensor& x, int first = 0);

/// Dimension `i` of the result is dimension `order[i]` of `x`.
Tensor permute(const Tensor& x, const std::vector<int>& order);

/// Swaps two dimensions.
Tensor transpose(const Tensor& x, int first = -2, int second = -1);

namespace detail {

/// Overwrites the indices of `whole` from `begin` on, along `dim`, with `part`.
void paste(const Tensor& part, const Tensor& whole, std::size_t dim, std::size_t begin);

}  // namespace detail

/// The indices `begin` up to, but without, `end` along dimension `dim`.
Tensor slice(const Tensor& x, int dim, std::size_t begin, std::size_t end);

/// Joins tensors that differ in no dimension but `dim`.
Tensor concat(const std::vector<Tensor>& parts, int dim = 0);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/reshape.ipp"
#endif
