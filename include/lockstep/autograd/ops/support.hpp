#pragma once

// What the ops share: checks of their arguments, and ways to reach and keep their operands.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "lockstep/autograd/backward.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/kernels/matrix.hpp"

namespace lockstep::detail {

inline void require_float(std::string_view op, const Tensor& x) {
  if (!x.defined()) {
    fail(op, " was given an undefined tensor");
  }
  if (x.dtype() != DType::float32 && x.dtype() != DType::float64) {
    fail(op, " needs float32 or float64 values, but got ", x.dtype(), " of shape ",
         describe(x.shape()), ". Convert them with copy(dtype)");
  }
}

inline void require_alike(std::string_view op, const Tensor& left, const Tensor& right) {
  require_float(op, left);
  require_float(op, right);
  if (left.dtype() != right.dtype()) {
    fail(op, " cannot mix ", left.dtype(), " of shape ", describe(left.shape()), " with ",
         right.dtype(), " of shape ", describe(right.shape()),
         ". Convert the data with copy(dtype), or the model with to(dtype)");
  }
}

/// Checks the weight or bias `vector`, which has one value for each of `size` features of `x`.
inline void require_features(std::string_view op, std::string_view what, const Tensor& vector,
                             std::size_t size, const Tensor& x) {
  require_alike(op, x, vector);
  if (vector.shape() != Shape{size}) {
    fail(op, ": the ", what, " has shape ", describe(vector.shape()), ", but an input of shape ",
         describe(x.shape()), " needs [", size, "]");
  }
}

/// The index of dimension `dim` of `x`, which counts from the end if negative.
inline std::size_t dimension_of(std::string_view op, const Tensor& x, int dim) {
  const auto rank = static_cast<int>(x.shape().size());
  if (dim < -rank || dim >= rank) {
    fail(op, ": a tensor of shape ", describe(x.shape()), " has no dimension ", dim);
  }
  return dimension_index(x.shape(), dim);
}

/// A tensor seen as [outer, length, inner], with one of its dimensions in the middle.
struct DimSplit {
  std::size_t outer = 1;
  std::size_t length = 1;
  std::size_t inner = 1;

  DimSplit(const Shape& shape, std::size_t dim) : length(shape[dim]) {
    for (std::size_t other = 0; other < shape.size(); ++other) {
      (other < dim ? outer : inner) *= other == dim ? 1 : shape[other];
    }
  }
};

/// The number of rows of `x`, whose last dimension is their length.
inline std::size_t row_count(std::string_view op, const Tensor& x) {
  return DimSplit(x.shape(), dimension_of(op, x, -1)).outer;
}

inline Shape with_last(Shape shape, std::size_t size) {
  shape.back() = size;
  return shape;
}

/// An int32 copy of `indices`, each of which must be below `limit` or equal to `ignored`.
inline Tensor checked_indices(std::string_view op, std::string_view what, const Tensor& indices,
                              std::size_t limit, std::optional<std::int32_t> ignored = {}) {
  if (indices.dtype() != DType::int32 && indices.dtype() != DType::int64 &&
      indices.dtype() != DType::uint8) {
    fail(op, ": each ", what, " must be an integer, but these are ", indices.dtype());
  }
  limit = std::min(limit, std::size_t{1} << 31U);
  std::size_t position = 0;
  for (const std::int64_t index : indices.to_vector<std::int64_t>()) {
    if (static_cast<std::uint64_t>(index) >= limit && index != ignored) {
      fail(op, ": ", what, " ", index, " at position ", position, " is outside [0, ", limit, ")");
    }
    ++position;
  }
  return indices.copy(DType::int32);
}

/// The elements of `x`, or null if it is undefined.
template <class T>
const T* read(const Tensor& x) {
  return x.defined() ? x.values<T>().data() : nullptr;
}

template <class T>
T* write(const Tensor& x) {
  return x.defined() ? x.mutable_values<T>().data() : nullptr;
}

inline Tensor empty_like(const Tensor& x) {
  return Tensor::empty(x.shape(), x.dtype());
}

/// `x` if the gradient of `needer` will be formed; otherwise nothing, so that its memory is freed.
inline Tensor keep_for(const Tensor& needer, const Tensor& x) {
  return needer.requires_grad() ? x.detach() : Tensor();
}

/// Memory for an elementwise function of `x`, on its last use: its own, if nothing else can see it.
inline Tensor reuse(const Tensor& x) {
  return Access::unshared(x) ? x : empty_like(x);
}

/// Whether an op on `inputs` will have a backward pass.
inline bool will_record(const std::vector<Tensor>& inputs) {
  return graph().recording &&
         any_where(inputs, [](const Tensor& input) { return input.requires_grad(); });
}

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
inline Tensor accumulator(Gradients& inputs, std::size_t input) {
  const Gradients::Sink sink = inputs.sink(input);
  if (!sink.accumulate) {
    dispatch(sink.tensor.dtype(),
             [&]<class T>(T) { fill_values(write<T>(sink.tensor), sink.tensor.numel(), T{0}); });
  }
  return sink.tensor;
}

}  // namespace lockstep::detail
