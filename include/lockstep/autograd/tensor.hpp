#pragma once

#include <cstddef>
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

  void allocate(std::size_t count, Category category, Lifetime lifetime = Lifetime::step);
  std::byte* data();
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

  static Tensor empty(Shape shape, DType dtype = DType::float32);
  static Tensor zeros(Shape shape, DType dtype = DType::float32);
  static Tensor full(Shape shape, double value, DType dtype = DType::float32);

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
  double item() const;

  /// New elements of type `to`, with no history.
  Tensor copy(DType to) const;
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

  detail::Values& handle() const;
  std::byte* bytes() const;
  std::byte* stored_bytes() const;
  [[noreturn]] void refuse_changed() const;
  Eigen::Index columns() const { return static_cast<Eigen::Index>(shape_.empty() ? 1 : size(-1)); }
  Eigen::Index rows() const;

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
  static Tensor view(const Tensor& tensor, std::size_t first, Shape shape);

  /// A tensor over part of `storage`, which may be null or released for now.
  static Tensor over(std::shared_ptr<Storage> storage, std::size_t offset, Shape shape,
                     DType dtype);
};

const Packing& packing_of(const Tensor& tensor);

/// How many values of its type a tensor takes in memory.
std::size_t stored_size(const Tensor& tensor);

/// Has no data unless `tensor` is packed.
PackedMatrix packed_matrix(const Tensor& tensor);

}  // namespace detail

/// Prints the type, the shape and the first 16 elements, as in "float32 [2] {1, 2.5}".
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/tensor.ipp"
#endif
