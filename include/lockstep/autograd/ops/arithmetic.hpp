#pragma once

// + - * /, elementwise. Shapes broadcast as in NumPy: they are matched from the last dimension,
// and a size of 1, or a missing one, is repeated.

#include <cstddef>
#include <optional>

#include "lockstep/autograd/graph.hpp"
#include "lockstep/kernels/broadcast.hpp"

namespace lockstep {
namespace detail {

std::optional<Shape> broadcast_shape(const Shape& left, const Shape& right);

/// Hands `gradient` to an input of `shape`, summed over whatever that was broadcast along.
void add_unbroadcast(Gradients& inputs, std::size_t input, const Shape& shape,
                     const Tensor& gradient);

}  // namespace detail

Tensor operator*(const Tensor& left, const Tensor& right);
Tensor operator*(const Tensor& left, double right);
Tensor operator*(double left, const Tensor& right);
Tensor operator-(const Tensor& x);
Tensor operator+(const Tensor& left, const Tensor& right);
Tensor operator+(const Tensor& left, double right);
Tensor operator+(double left, const Tensor& right);
Tensor operator-(const Tensor& left, const Tensor& right);
Tensor operator-(const Tensor& left, double right);
Tensor operator-(double left, const Tensor& right);

Tensor operator/(const Tensor& left, const Tensor& right);

Tensor operator/(const Tensor& left, double right);

Tensor operator/(double left, const Tensor& right);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/arithmetic.ipp"
#endif
