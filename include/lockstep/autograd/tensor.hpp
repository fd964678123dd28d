#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <ostream>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/autograd/eigen_copies.hpp"
#include "lockstep/autograd/shape.hpp"
#include "lockstep/autograd/version.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/core/entry_point.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/args/packed.hpp"
#include "lockstep/kernels/convert.hpp"

namespace lockstep {
namespace detail {

struct Node;
struct Access;

/// Where the elements of a tensor and of all its views are. They hold this handle and never a
/// pointer, because sharding moves a parameter, and stage 3 frees and refills its storage.
struct Values {
  DType dtype = DType::float32;
  std::shared_ptr<Storage> storage;
  std::size_t offset = 0;  ///< In elements.
  Version version;
  /// Set for a frozen matrix in fewer bits. Its storage is then opaque words, each as wide as a
  /// float32, and `offset` counts those.
  Packing packing;
  std::string name;      ///< A parameter's, for errors.
  bool sharded = false;  ///< Other ranks hold copies or parts of it, so a write would be lost.
  /// Set for a parameter. It makes and fills the storage, if there is none yet.
  LightFunction<void(Values&)> initialise;
  /// If set, waits for new values that are on their way from other ranks.
  LightFunction<void()> arriving;
  /// Set for a parameter that is resharded between uses. Brings it back, if this moment allows.
  LightFunction<void()> fetch;
  /// Set for a buffer of a sharded model: the `BufferQueue` of its rank's thread.
  const void* update_queue = nullptr;

  void allocate(std::size_t count, Category category, Lifetime lifetime = Lifetime::step) {
    const bool integers = dtype == DType::int32 || dtype == DType::int64 || dtype == DType::uint8;
    auto fresh = std::make_shared<Storage>(count * size_of(dtype), category, lifetime,
                                           integers ? Contents::indices : Contents::numbers);
    fresh->acquire();
    storage = std::move(fresh);
    offset = 0;
  }

  std::byte* data() {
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
};

}  // namespace detail

/// A contiguous, row-major array that remembers how it was computed. Copies share their elements.
class Tensor {
 public:
  template <class T>
  using Array = Eigen::Array<T, Eigen::Dynamic, 1>;
  template <class T>
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  /// No tensor at all, as for a missing bias or gradient.
  Tensor() = default;
  // Inlined, these are a twentieth of a program's code, and save nothing beside their atomics.
  [[gnu::noinline]] Tensor(const Tensor&) = default;
  [[gnu::noinline]] Tensor(Tensor&&) noexcept = default;
  [[gnu::noinline]] Tensor& operator=(const Tensor&) = default;
  [[gnu::noinline]] Tensor& operator=(Tensor&&) noexcept = default;
  [[gnu::noinline]] ~Tensor() = default;

  /// A copy of `elements`, in row-major order.
  template <class T>
  Tensor(Shape shape, const std::vector<T>& elements)
      : Tensor(empty(std::move(shape), dtype_of<T>)) {
    if (elements.size() != numel()) {
      detail::fail("a tensor of shape ", detail::describe(shape_), " needs ", numel(),
                   " values, but got ", elements.size());
    }
    detail::convert(elements.data(), dtype(), bytes(), dtype(), numel());
  }

  /// A copy of a dense Eigen expression. A matrix is [rows, columns] in either storage order, and
  /// what is a vector at compile time is [size].
  template <class Derived>
  explicit(detail::acts_as_number<Derived>) Tensor(const Eigen::DenseBase<Derived>& expression)
      : Tensor(empty(detail::eigen_shape(expression), dtype_of<detail::HeldScalar<Derived>>)) {
    detail::write_eigen(expression, reinterpret_cast<detail::HeldScalar<Derived>*>(bytes()));
  }

  // `*` is elementwise for tensors but a matrix product in Eigen, so the two may not be mixed.
  template <detail::EigenMatrix Other>
  friend void operator*(const Tensor&, const Other&) = delete;  // Use matmul, or other.array().
  template <detail::EigenMatrix Other>
  friend void operator*(const Other&, const Tensor&) = delete;  // Use matmul, or other.array().

  LOCKSTEP_ENTRY_POINT static Tensor empty(Shape shape, DType dtype = DType::float32) {
    auto values = std::make_shared<detail::Values>();
    values->dtype = dtype;
    values->allocate(detail::element_count(shape), detail::Category::activations);
    return {std::move(values), 0, std::move(shape)};
  }

  static Tensor zeros(Shape shape, DType dtype = DType::float32) {
    Tensor tensor = empty(std::move(shape), dtype);
    if (!detail::dry_run()) {
      std::memset(tensor.bytes(), 0, tensor.numel() * size_of(dtype));
    }
    return tensor;
  }

  LOCKSTEP_ENTRY_POINT static Tensor full(Shape shape, double value, DType dtype = DType::float32) {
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

  bool defined() const { return values_ != nullptr; }
  DType dtype() const { return handle().dtype; }
  const Shape& shape() const { return shape_; }
  std::size_t numel() const { return numel_; }
  /// The size of one dimension; -1 is the last.
  std::size_t size(int dim) const { return shape_[detail::dimension_index(shape_, dim)]; }

  // The elements, as a span, a flat Eigen array, or an Eigen matrix whose rows are the last
  // dimension. Do not keep these: keep the tensor.

  template <class T>
  std::span<const T> values() const {
    if (dtype_of<T> != dtype()) {
      detail::fail("a ", dtype(), " tensor of shape ", detail::describe(shape_), " was read as ",
                   dtype_of<T>);
    }
    return {reinterpret_cast<const T*>(bytes()), numel_};
  }

  template <class T>
  std::span<T> mutable_values() const {
    if (handle().sharded) {
      detail::fail("parameter ", handle().name, " is sharded, so a write to it would be lost. ",
                   "Call its assign() on every rank, or write to it before sharding the model");
    }
    const std::span<T> elements{const_cast<T*>(values<T>().data()), numel_};
    handle().version.bump();
    return elements;
  }

  template <class T>
  Eigen::Map<const Array<T>> array() const {
    return {values<T>().data(), static_cast<Eigen::Index>(numel_)};
  }
  template <class T>
  Eigen::Map<Array<T>> mutable_array() const {
    return {mutable_values<T>().data(), static_cast<Eigen::Index>(numel_)};
  }
  template <class T>
  Eigen::Map<const Matrix<T>> matrix() const {
    return {values<T>().data(), rows(), columns()};
  }
  template <class T>
  Eigen::Map<Matrix<T>> mutable_matrix() const {
    return {mutable_values<T>().data(), rows(), columns()};
  }

  /// The elements, converted to `T`.
  template <class T = double>
  std::vector<T> to_vector() const {
    std::vector<T> elements(numel_);
    detail::convert(bytes(), dtype(), elements.data(), dtype_of<T>, numel_);
    return elements;
  }

  /// A copy as an Eigen matrix, array or vector, converted to its scalar type. As in `matrix`, a
  /// row is the last dimension.
  template <class Plain>
  Plain to_eigen() const {
    using T = detail::HeldScalar<Plain>;
    const Tensor converted = dtype() == dtype_of<T> ? detach() : copy(dtype_of<T>);
    return detail::copy_to_eigen<Plain>(converted.matrix<T>(), shape_);
  }

  /// The only element.
  double item() const {
    if (defined() && numel_ != 1) {
      detail::fail("item() needs one element, but the shape is ", detail::describe(shape_));
    }
    return to_vector().front();
  }

  /// New elements of type `to`, with no history.
  Tensor copy(DType to) const {
    Tensor result = empty(shape_, to);
    detail::convert(bytes(), dtype(), result.bytes(), to, numel_);
    return result;
  }
  Tensor copy() const { return copy(dtype()); }

  /// The same elements, with no history.
  Tensor detach() const { return defined() ? Tensor(values_, first_, shape_) : Tensor(); }

  // These three are defined in graph.hpp and backward.hpp.

  bool requires_grad() const;
  /// A parameter's gradient. It is undefined until backward has reached the parameter.
  Tensor grad() const;
  /// Adds the gradient of `weight` times this scalar to every parameter that it depends on, and
  /// frees the history.
  void backward(double weight = 1, detail::Where where = {}) const;

 private:
  friend struct detail::Access;

  Tensor(std::shared_ptr<detail::Values> values, std::size_t first, Shape shape)
      : values_(std::move(values)),
        first_(first),
        numel_(detail::element_count(shape)),
        shape_(std::move(shape)) {}

  detail::Values& handle() const {
    if (!defined()) {
      detail::fail("this tensor is undefined, as a gradient is before backward reaches it");
    }
    return *values_;
  }
  std::byte* bytes() const {
    if (handle().packing.packed()) {
      detail::fail("parameter ", handle().name, " is held as ", name_of(handle().packing.type),
                   ", so only linear and embedding can read it, and nothing can write it. ",
                   "save_weights writes its values");
    }
    return stored_bytes();
  }
  std::byte* stored_bytes() const {
    if (handle().version.value() > detail::Version::limit()) {
      refuse_changed();
    }
    if (detail::dry_run() && !handle().storage) {  // A dry run never initialises a parameter.
      return detail::context().ledger->stand_in(numel_ * size_of(dtype()));
    }
    return handle().data() + first_ * size_of(dtype());
  }
  [[noreturn]] void refuse_changed() const {
    const std::string& name = handle().name;
    detail::fail(name.empty() ? "a tensor" : "parameter " + name, " of shape ",
                 detail::describe(shape_),
                 " was changed after forward saved it, and backward needs the old values. Call ",
                 "backward before writing to it or stepping it, or give forward a copy()");
  }
  Eigen::Index columns() const { return static_cast<Eigen::Index>(shape_.empty() ? 1 : size(-1)); }
  Eigen::Index rows() const {
    std::size_t count = 1;
    for (std::size_t dim = 0; dim + 1 < shape_.size(); ++dim) {
      count *= shape_[dim];
    }
    return static_cast<Eigen::Index>(count);
  }

  std::shared_ptr<detail::Values> values_;
  std::size_t first_ = 0;
  std::size_t numel_ = 0;
  Shape shape_;
  std::shared_ptr<detail::Node> node_;
};

namespace detail {

/// The library's own way into a tensor.
struct Access {
  static Values& values(const Tensor& tensor) { return tensor.handle(); }
  static std::byte* bytes(const Tensor& tensor) { return tensor.bytes(); }
  /// As `bytes`, but also for a packed matrix.
  static std::byte* stored_bytes(const Tensor& tensor) { return tensor.stored_bytes(); }
  static const std::shared_ptr<Node>& node(const Tensor& tensor) { return tensor.node_; }
  static std::shared_ptr<Node>& node(Tensor& tensor) { return tensor.node_; }

  /// Whether nothing else can see the elements, so that they may be overwritten.
  static bool unshared(const Tensor& tensor) { return tensor.values_.use_count() == 1; }

  /// The elements of `tensor` from `first` on, as `shape`, with no history.
  static Tensor view(const Tensor& tensor, std::size_t first, Shape shape) {
    return {tensor.values_, tensor.first_ + first, std::move(shape)};
  }

  /// A tensor over part of `storage`, which may be null or released for now.
  static Tensor over(std::shared_ptr<Storage> storage, std::size_t offset, Shape shape,
                     DType dtype) {
    auto values = std::make_shared<Values>();
    values->dtype = dtype;
    values->storage = std::move(storage);
    values->offset = offset;
    return {std::move(values), 0, std::move(shape)};
  }
};

inline const Packing& packing_of(const Tensor& tensor) {
  return Access::values(tensor).packing;
}

/// How many values of its type a tensor takes in memory.
inline std::size_t stored_size(const Tensor& tensor) {
  const Packing& packing = packing_of(tensor);
  return packing.packed() ? packing.rows * packing.row_words() : tensor.numel();
}

/// Has no data unless `tensor` is packed.
inline PackedMatrix packed_matrix(const Tensor& tensor) {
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

/// Prints the type, the shape and the first 16 elements, as in "float32 [2] {1, 2.5}".
inline std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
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
