#pragma once

#include <algorithm>

#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void require_float(std::string_view op, const Tensor& x) {
  if (!x.defined()) {
    fail(op, " was given an undefined tensor");
  }
  if (x.dtype() != DType::float32 && x.dtype() != DType::float64) {
    fail(op, " needs float32 or float64 values, but got ", x.dtype(), " of shape ",
         describe(x.shape()), ". Convert them with copy(dtype)");
  }
}

LOCKSTEP_INLINE void require_alike(std::string_view op, const Tensor& left, const Tensor& right) {
  require_float(op, left);
  require_float(op, right);
  if (left.dtype() != right.dtype()) {
    fail(op, " cannot mix ", left.dtype(), " of shape ", describe(left.shape()), " with ",
         right.dtype(), " of shape ", describe(right.shape()),
         ". Convert the data with copy(dtype), or the model with to(dtype)");
  }
}

LOCKSTEP_INLINE void require_features(std::string_view op, std::string_view what,
                                      const Tensor& vector, std::size_t size, const Tensor& x) {
  require_alike(op, x, vector);
  if (vector.shape() != Shape{size}) {
    fail(op, ": the ", what, " has shape ", describe(vector.shape()), ", but an input of shape ",
         describe(x.shape()), " needs [", size, "]");
  }
}

LOCKSTEP_INLINE std::size_t dimension_of(std::string_view op, const Tensor& x, int dim) {
  const auto rank = static_cast<int>(x.shape().size());
  if (dim < -rank || dim >= rank) {
    fail(op, ": a tensor of shape ", describe(x.shape()), " has no dimension ", dim);
  }
  return dimension_index(x.shape(), dim);
}

LOCKSTEP_INLINE DimSplit::DimSplit(const Shape& shape, std::size_t dim) : length(shape[dim]) {
  for (std::size_t other = 0; other < shape.size(); ++other) {
    (other < dim ? outer : inner) *= other == dim ? 1 : shape[other];
  }
}

LOCKSTEP_INLINE std::size_t row_count(std::string_view op, const Tensor& x) {
  return DimSplit(x.shape(), dimension_of(op, x, -1)).outer;
}

LOCKSTEP_INLINE Shape with_last(Shape shape, std::size_t size) {
  shape.back() = size;
  return shape;
}

LOCKSTEP_INLINE Tensor checked_indices(std::string_view op, std::string_view what,
                                       const Tensor& indices, std::size_t limit,
                                       std::optional<std::int32_t> ignored) {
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

LOCKSTEP_INLINE Tensor empty_like(const Tensor& x) {
  return Tensor::empty(x.shape(), x.dtype());
}

LOCKSTEP_INLINE Tensor keep_for(const Tensor& needer, const Tensor& x) {
  return needer.requires_grad() ? x.detach() : Tensor();
}

LOCKSTEP_INLINE Tensor reuse(const Tensor& x) {
  return Access::unshared(x) ? x : empty_like(x);
}

LOCKSTEP_INLINE bool will_record(const std::vector<Tensor>& inputs) {
  return graph().recording &&
         any_where(inputs, [](const Tensor& input) { return input.requires_grad(); });
}

LOCKSTEP_INLINE Tensor accumulator(Gradients& inputs, std::size_t input) {
  const Gradients::Sink sink = inputs.sink(input);
  if (!sink.accumulate) {
    dispatch(sink.tensor.dtype(),
             [&]<class T>(T) { fill_values(write<T>(sink.tensor), sink.tensor.numel(), T{0}); });
  }
  return sink.tensor;
}

}  // namespace lockstep::detail
