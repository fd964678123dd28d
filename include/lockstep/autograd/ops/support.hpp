#pragma once

// What the ops share: checks of their arguments, and ways to reach and keep their operands.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "lockstep/autograd/graph.hpp"
#include "lockstep/kernels/matrix.hpp"

namespace lockstep::detail {

void require_float(std::string_view op, const Tensor& x);
void require_alike(std::string_view op, const Tensor& left, const Tensor& right);

/// Checks the weight or bias `vector`, which has one value for each of `size` features of `x`.
void require_features(std::string_view op, std::string_view what, const Tensor& vector,
                      std::size_t size, const Tensor& x);

/// The index of dimension `dim` of `x`, which counts from the end if negative.
std::size_t dimension_of(std::string_view op, const Tensor& x, int dim);

/// A tensor seen as [outer, length, inner], with one of its dimensions in the middle.
struct DimSplit {
  std::size_t outer = 1;
  std::size_t length = 1;
  std::size_t inner = 1;

  DimSplit(const Shape& shape, std::size_t dim);
};

/// The number of rows of `x`, whose last dimension is their length.
std::size_t row_count(std::string_view op, const Tensor& x);

Shape with_last(Shape shape, std::size_t size);

/// An int32 copy of `indices`, each of which must be below `limit` or equal to `ignored`.
Tensor checked_indices(std::string_view op, std::string_view what, const Tensor& indices,
                       std::size_t limit, std::optional<std::int32_t> ignored = {});

/// The elements of `x`, or null if it is undefined.
template <class T>
const T* read(const Tensor& x) {
  return x.defined() ? x.values<T>().data() : nullptr;
}

template <class T>
T* write(const Tensor& x) {
  return x.defined() ? x.mutable_values<T>().data() : nullptr;
}

Tensor empty_like(const Tensor& x);

/// `x` if the gradient of `needer` will be formed; otherwise nothing, so that its memory is freed.
Tensor keep_for(const Tensor& needer, const Tensor& x);

/// Memory for an elementwise function of `x`, on its last use: its own, if nothing else can see it.
Tensor reuse(const Tensor& x);

/// Whether an op on `inputs` will have a backward pass.
bool will_record(const std::vector<Tensor>& inputs);

/// Where a kernel is to put the gradient of an input, wanted or not.
template <class T>
GradientOut<T> gradient_out(Gradients& inputs, std::size_t input) {
  if (!inputs.wanted(input)) {
    return {};
  }
  const Gradients::Sink sink = inputs.sink(input);
  return {write<T>(sink.tensor), sink.accumulate};
}

/// The gradient so far of a wanted input, for a kernel that can only add.
Tensor accumulator(Gradients& inputs, std::size_t input);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/support.ipp"
#endif
