#pragma once

// An op whose forward and backward are written in Eigen.

#include <array>
#include <cstddef>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/autograd/backward.hpp"
#include "lockstep/autograd/ops/support.hpp"

namespace lockstep {
namespace detail {

/// An input of an Eigen op, as an array whose rows are the last dimension.
template <class T>
class EigenInput {
 public:
  using Map = Eigen::Map<const Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

  /// The order of Eigen's sums depends on the alignment of their terms, and sharding moves a
  /// parameter to any offset in a flat buffer. So that no bit changes, the op reads a copy of it.
  explicit EigenInput(const Tensor& tensor)
      : tensor_(Access::values(tensor).initialise ? tensor.copy() : tensor) {}

  Map map() const {
    const auto matrix = tensor_.matrix<T>();
    return {matrix.data(), matrix.rows(), matrix.cols()};
  }

 private:
  Tensor tensor_;
};

/// The output of an Eigen op, or the gradient of an input. Unlike a map, it checks the shape of
/// what is assigned to it in every build, and evaluates nothing for a gradient that is not wanted.
template <class T>
class EigenOutput {
 public:
  /// `input` is the one whose gradient this is, or `never` for the op's output.
  EigenOutput(const Shape& shape, bool wanted, std::size_t input, Where where)
      : tensor_(wanted ? Tensor::empty(shape, dtype_of<T>) : Tensor()),
        input_(input),
        where_(where) {}
  EigenOutput(const EigenOutput&) = delete;  // Take it by reference, as `auto& y`.
  EigenOutput& operator=(const EigenOutput&) = delete;
  ~EigenOutput() = default;

  /// Takes a matrix of the same rows and columns, or a vector of all the elements.
  template <class Derived>
  EigenOutput& operator=(const Eigen::DenseBase<Derived>& expression) {
    static_assert(std::is_same_v<typename Derived::Scalar, T>,
                  "an eigen_op's outputs have the scalar type of its inputs. For an op that takes "
                  "only float32, write eigen_op<float>");
    if (tensor_.defined()) {
      auto to = tensor_.mutable_matrix<T>();
      if (expression.size() != to.size() ||
          (!Derived::IsVectorAtCompileTime && expression.cols() != to.cols())) {
        refuse("was assigned an expression of shape " + describe(eigen_shape(expression)));
      }
      write_eigen(expression, to.data());
      assigned_ = true;
    }
    return *this;
  }

  EigenOutput& operator=(T number) {
    *this = Eigen::Array<T, 1, 1>::Constant(number);
    return *this;
  }

  const Tensor& result() const {
    if (tensor_.defined() && !assigned_ && !dry_run()) {
      refuse(input_ == never ? "was not assigned"
                             : "was not assigned. If it is meant to have none, detach() the input");
    }
    return tensor_;
  }

 private:
  [[noreturn]] void refuse(const std::string& fault) const {
    fail("in the eigen_op at ", where_.text(), ", ",
         input_ == never ? "the output" : concat("the gradient of input ", input_), ", of shape ",
         describe(tensor_.shape()), ", ", fault);
  }

  Tensor tensor_;
  std::size_t input_;
  Where where_;
  bool assigned_ = false;
};

/// A dry run makes every tensor that a real one does, but calls neither function.
template <class T, class Forward, class Backward, std::size_t... Index>
Tensor run_eigen_op(const std::vector<Tensor>& inputs, const Shape& shape, const Forward& forward,
                    const Backward& backward, Where where,
                    std::index_sequence<Index...> /*indices*/) {
  EigenOutput<T> output(shape, true, never, where);
  if (const std::array read{EigenInput<T>(inputs[Index])...}; !dry_run()) {
    forward(read[Index].map()..., output);
  }
  const auto differentiate = [saved = std::array{inputs[Index].detach()...}, backward, where](
                                 const Tensor& gradient, Gradients& gradients) {
    std::array<EigenOutput<T>, sizeof...(Index)> written{
        EigenOutput<T>(saved[Index].shape(), gradients.wanted(Index), Index, where)...};
    if (const std::array read{EigenInput<T>(saved[Index])...}; !dry_run()) {
      backward(read[Index].map()..., EigenInput<T>(gradient).map(), written[Index]...);
    }
    (gradients.add(Index, written[Index].result()), ...);
  };
  return record(output.result(), inputs, differentiate, where);
}

}  // namespace detail

/// Makes an op with an output of `shape` from two functions, here for two inputs:
///
///     forward(a, b, y)            assigns to y
///     backward(a, b, dy, da, db)  assigns to da and db
///
/// `a`, `b` and `dy` are Eigen arrays whose rows are the last dimension. Take them as `auto`, and
/// the others as `auto&`. `backward` runs later, so it must capture by value. The functions are
/// compiled for float and double, or for `Scalar` alone if that is given.
template <class Scalar = void, std::size_t Count, class Forward, class Backward>
Tensor eigen_op(const Tensor (&inputs)[Count], const Shape& shape, const Forward& forward,
                const Backward& backward, detail::Where where = {}) {
  static_assert(
      std::is_void_v<Scalar> || std::is_same_v<Scalar, float> || std::is_same_v<Scalar, double>,
      "an eigen_op computes in float or double");
  for (const Tensor& input : inputs) {
    detail::require_alike("eigen_op", inputs[0], input);
  }
  const auto run = [&]<class T>(T) {
    return detail::run_eigen_op<T>(std::vector<Tensor>(inputs, inputs + Count), shape, forward,
                                   backward, where, std::make_index_sequence<Count>());
  };
  if constexpr (std::is_void_v<Scalar>) {
    return dispatch(inputs[0].dtype(), run);
  } else {
    if (inputs[0].dtype() != dtype_of<Scalar>) {
      detail::fail("the eigen_op at ", where.text(), " takes only ", dtype_of<Scalar>,
                   ", but its inputs are ", inputs[0].dtype());
    }
    return run(Scalar{});
  }
}

}  // namespace lockstep
