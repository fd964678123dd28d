#pragma once

// Copying between Eigen's dense types and a tensor's row-major elements.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lockstep/autograd/shape.hpp"
#include "lockstep/core/eigen.hpp"
#include "lockstep/core/pool.hpp"

namespace lockstep::detail {

/// The type in which a tensor holds an Eigen type's scalars. Booleans become a mask of bytes.
template <class Derived>
using HeldScalar = std::conditional_t<std::is_same_v<typename Derived::Scalar, bool>, std::uint8_t,
                                      typename Derived::Scalar>;

/// An inner product, such as `u.transpose() * v`, converts to a number. If it also converted to a
/// tensor, `tensor * (u.transpose() * v)` would be ambiguous.
template <class Derived>
inline constexpr bool acts_as_number = std::is_convertible_v<Derived, typename Derived::Scalar>;

template <class Derived>
concept EigenMatrix =
    std::is_same_v<typename Derived::PlainObject, typename Derived::PlainMatrix> &&
    !acts_as_number<Derived>;

template <class Derived>
Shape eigen_shape(const Eigen::DenseBase<Derived>& expression) {
  if constexpr (Derived::IsVectorAtCompileTime) {
    return {static_cast<std::size_t>(expression.size())};
  } else {
    return {static_cast<std::size_t>(expression.rows()),
            static_cast<std::size_t>(expression.cols())};
  }
}

/// Writes `expression` to `out`, row after row. It must not read `out`. As with `convert`, a dry
/// run skips only large arrays of floats.
template <class Derived, class T>
void write_eigen(const Eigen::DenseBase<Derived>& expression, T* out) {
  const auto count = static_cast<std::size_t>(expression.size());
  if (count == 0 || (dry_run() && !std::is_integral_v<T> && count >= work_grain)) {
    return;
  }
  Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>> to(
      out, expression.rows(), expression.cols());
  to.noalias() = expression.derived().matrix().template cast<T>();
}

/// `elements`, which are those of a tensor of `shape`, as a `Plain`. A vector takes a row or a
/// column.
template <class Plain, class Elements>
Plain copy_to_eigen(const Elements& elements, const Shape& shape) {
  static_assert(std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>,
                "to_eigen makes an Eigen::Matrix or an Eigen::Array, such as Eigen::MatrixXf");
  const bool turned = (Plain::ColsAtCompileTime == 1 && elements.rows() == 1) ||
                      (Plain::RowsAtCompileTime == 1 && elements.cols() == 1);
  const Eigen::Index rows = turned ? elements.cols() : elements.rows();
  const Eigen::Index columns = turned ? elements.rows() : elements.cols();
  const auto require = [&](const char* what, Eigen::Index size, int exactly, int most) {
    if (most != Eigen::Dynamic && (exactly == Eigen::Dynamic ? size > most : size != exactly)) {
      fail("to_eigen: a tensor of shape ", describe(shape), " gives ", size, " ", what,
           ", but the Eigen type has ", exactly == Eigen::Dynamic ? "at most " : "", most);
    }
  };
  require("rows", rows, Plain::RowsAtCompileTime, Plain::MaxRowsAtCompileTime);
  require("columns", columns, Plain::ColsAtCompileTime, Plain::MaxColsAtCompileTime);
  return Plain(Elements(elements.data(), rows, columns).template cast<typename Plain::Scalar>());
}

}  // namespace lockstep::detail
