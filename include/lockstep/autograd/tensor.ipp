#pragma once

#include <algorithm>
#include <cstring>

#include "lockstep/autograd/tensor.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE void Values::allocate(std::size_t count, Category category, Lifetime lifetime) {
  const bool integers = dtype == DType::int32 || dtype == DType::int64 || dtype == DType::uint8;
  auto fresh = std::make_shared<Storage>(count * size_of(dtype), category, lifetime,
                                         integers ? Contents::indices : Contents::numbers);
  fresh->acquire();
  storage = std::move(fresh);
  offset = 0;
}

LOCKSTEP_INLINE std::byte* Values::data() {
  if (arriving) {
    std::exchange(arriving, nullptr)();
  }
  if (initialise) {
    initialise(*this);
  }
  if (!storage->resident() && fetch) {
    fetch();
  }
  if (!storage->resident()) {
    fail("parameter ", name, " is resharded outside calls of its model. Use it in a forward or ",
         "in the loss function of accumulate; or, on every rank, use weights(parameter) of the ",
         "sharded model or its optimizer, or call their gather() if no layer holds it");
  }
  return storage->data() + offset * size_of(dtype);
}

}  // namespace detail

LOCKSTEP_INLINE Tensor Tensor::empty(Shape shape, DType dtype) {
  auto values = std::make_shared<detail::Values>();
  values->dtype = dtype;
  values->allocate(detail::element_count(shape), detail::Category::activations);
  return {std::move(values), 0, std::move(shape)};
}

LOCKSTEP_INLINE Tensor Tensor::zeros(Shape shape, DType dtype) {
  Tensor tensor = empty(std::move(shape), dtype);
  if (!detail::dry_run()) {
    std::memset(tensor.bytes(), 0, tensor.numel() * size_of(dtype));
  }
  return tensor;
}

LOCKSTEP_INLINE Tensor Tensor::full(Shape shape, double value, DType dtype) {
  Tensor tensor = empty(std::move(shape), dtype);
  std::byte* const bytes = tensor.bytes();
  const std::size_t total = tensor.numel() * size_of(dtype);
  detail::convert(&value, DType::float64, bytes, dtype, std::min<std::size_t>(tensor.numel(), 1));
  for (std::size_t filled = size_of(dtype); filled < total;) {
    // Each copy doubles what is filled, until its source would leave the first-level cache.
    const std::size_t length = std::min(std::min<std::size_t>(filled, 16384), total - filled);
    std::memcpy(bytes + filled, bytes, length);
    filled += length;
  }
  tensor.handle().version.bump();
  return tensor;
}

LOCKSTEP_INLINE double Tensor::item() const {
  if (defined() && numel_ != 1) {
    detail::fail("item() needs one element, but the shape is ", detail::describe(shape_));
  }
  return to_vector().front();
}

LOCKSTEP_INLINE Tensor Tensor::copy(DType to) const {
  Tensor result = empty(shape_, to);
  detail::convert(bytes(), dtype(), result.bytes(), to, numel_);
  return result;
}

LOCKSTEP_INLINE detail::Values& Tensor::handle() const {
  if (!defined()) {
    detail::fail("this tensor is undefined, as a gradient is before backward reaches it");
  }
  return *values_;
}

LOCKSTEP_INLINE std::byte* Tensor::bytes() const {
  if (handle().packing.packed()) {
    detail::fail("parameter ", handle().name, " is held as ", name_of(handle().packing.type),
                 ", so only linear and embedding can read it, and nothing can write it. ",
                 "save_weights writes its values");
  }
  return stored_bytes();
}

LOCKSTEP_INLINE std::byte* Tensor::stored_bytes() const {
  if (handle().version.value() > detail::Version::limit()) {
    refuse_changed();
  }
  if (detail::dry_run() && !handle().storage) {  // A dry run never initialises a parameter.
    return detail::context().ledger->stand_in(numel_ * size_of(dtype()));
  }
  return handle().data() + first_ * size_of(dtype());
}

LOCKSTEP_INLINE void Tensor::refuse_changed() const {
  const std::string& name = handle().name;
  detail::fail(name.empty() ? "a tensor" : "parameter " + name, " of shape ",
               detail::describe(shape_),
               " was changed after forward saved it, and backward needs the old values. Call ",
               "backward before writing to it or stepping it, or give forward a copy()");
}

LOCKSTEP_INLINE Eigen::Index Tensor::rows() const {
  std::size_t count = 1;
  for (std::size_t dim = 0; dim + 1 < shape_.size(); ++dim) {
    count *= shape_[dim];
  }
  return static_cast<Eigen::Index>(count);
}

namespace detail {

LOCKSTEP_INLINE Tensor Access::view(const Tensor& tensor, std::size_t first, Shape shape) {
  return {tensor.values_, tensor.first_ + first, std::move(shape)};
}

LOCKSTEP_INLINE Tensor Access::over(std::shared_ptr<Storage> storage, std::size_t offset,
                                    Shape shape, DType dtype) {
  auto values = std::make_shared<Values>();
  values->dtype = dtype;
  values->storage = std::move(storage);
  values->offset = offset;
  return {std::move(values), 0, std::move(shape)};
}

LOCKSTEP_INLINE const Packing& packing_of(const Tensor& tensor) {
  return Access::values(tensor).packing;
}

LOCKSTEP_INLINE std::size_t stored_size(const Tensor& tensor) {
  const Packing& packing = packing_of(tensor);
  return packing.packed() ? packing.rows * packing.row_words() : tensor.numel();
}

LOCKSTEP_INLINE PackedMatrix packed_matrix(const Tensor& tensor) {
  const Packing& packing = packing_of(tensor);
  if (!packing.packed()) {
    return {};
  }
  if (tensor.shape() != Shape{packing.rows, packing.columns}) {
    fail("parameter ", Access::values(tensor).name, " is held as ", name_of(packing.type),
         ", so it cannot be reshaped or sliced");
  }
  return {packing, reinterpret_cast<const std::uint8_t*>(Access::stored_bytes(tensor))};
}

}  // namespace detail

LOCKSTEP_INLINE std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) {
    return out << "undefined";
  }
  const std::size_t shown = std::min<std::size_t>(tensor.numel(), 16);
  const std::vector<double> elements = detail::Access::view(tensor, 0, {shown}).to_vector();
  out << tensor.dtype() << ' ' << detail::describe(tensor.shape()) << " {";
  for (std::size_t index = 0; index < shown; ++index) {
    out << (index == 0 ? "" : ", ") << elements[index];
  }
  return out << (shown < tensor.numel() ? ", ...}" : "}");
}

}  // namespace lockstep
