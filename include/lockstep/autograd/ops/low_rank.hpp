#pragma once

// The products of a LoRA adapter, which adds `scale * (x a^T) b^T` to a linear layer's output. The
// [rows, rank] matrix between the two factors is called `narrow` here. With dropout,
// the adapter reads a masked x, which backward makes again.

#include <cstddef>
#include <string_view>

#include "lockstep/autograd/ops/random.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/kernels/gemm.hpp"
#include "lockstep/kernels/noise.hpp"

namespace lockstep::detail {

struct LowRankOps;

struct LowRank {
  Tensor a{};  ///< [rank, in]. Undefined if the layer has no adapter.
  Tensor b{};  ///< [out, rank]
  double scale = 1;
  double dropout = 0;
  const LowRankOps* ops = nullptr;  ///< `low_rank_ops`, if it is defined.
  DropoutMask mask{};               ///< `checked` draws it.

  bool defined() const { return a.defined(); }
  std::size_t rank() const { return a.size(0); }
  std::size_t in() const { return a.size(1); }
  std::size_t out() const { return b.size(0); }

  /// A copy with no history, once it is known to fit a layer from `x` to `outputs` features.
  LowRank checked(std::string_view op, const Tensor& x, std::size_t outputs) const {
    require_alike(op, x, a);
    require_alike(op, x, b);
    if (a.shape().size() != 2 || in() != x.size(-1) || b.shape() != Shape{outputs, rank()}) {
      fail(op, ": an adapter of shapes ", describe(a.shape()), " and ", describe(b.shape()),
           " does not fit a layer from ", x.size(-1), " to ", outputs, " features");
    }
    return {a.detach(), b.detach(), scale, dropout, ops, next_dropout_mask(dropout, x.numel())};
  }

  /// narrow = scale * x a^T
  template <class T>
  void project(std::size_t rows, const T* x, T* narrow) const {
    const Scratch<T> spare(masked_size(rows));
    gemm<T>({.m = rows,
             .n = rank(),
             .k = in(),
             .a = {masked(rows, x, spare.data()), in()},
             .b = {read<T>(a), in(), true},
             .c = {narrow, rank()},
             .scale = static_cast<T>(scale)});
  }

  /// y += narrow b^T
  template <class T>
  void add_output(std::size_t rows, const T* narrow, Strided<T> y) const {
    gemm<T>({.m = rows,
             .n = out(),
             .k = rank(),
             .a = {narrow, rank()},
             .b = {read<T>(b), rank(), true},
             .c = y,
             .accumulate = true});
  }

  /// back = factor * scale * gradient b, which is the gradient of x a^T.
  template <class T>
  void project_back(std::size_t rows, Strided<const T> gradient, T* back, T factor) const {
    gemm<T>({.m = rows,
             .n = rank(),
             .k = out(),
             .a = {gradient.data, gradient.stride},
             .b = {read<T>(b), rank()},
             .c = {back, rank()},
             .scale = factor * static_cast<T>(scale)});
  }

  /// x_gradient += back a
  template <class T>
  void add_input_gradient(std::size_t rows, const T* back, T* x_gradient) const {
    const Scratch<T> spare(masked_size(rows));
    gemm<T>({.m = rows,
             .n = in(),
             .k = rank(),
             .a = {back, rank()},
             .b = {read<T>(a), in()},
             .c = {dropout == 0 ? x_gradient : spare.data(), in()},
             .accumulate = dropout == 0});
    if (dropout != 0) {
      add_values(x_gradient, masked<T>(rows, spare.data(), spare.data()), x_gradient, dtype_of<T>,
                 rows * in());
    }
  }

  /// to = back^T x
  template <class T>
  void a_gradient(std::size_t rows, const T* back, const T* x, GradientOut<T> to) const {
    if (to.wanted()) {
      const Scratch<T> spare(masked_size(rows));
      gemm<T>({.m = rank(),
               .n = in(),
               .k = rows,
               .a = {back, rank(), true},
               .b = {masked(rows, x, spare.data()), in()},
               .c = {to.data, in()},
               .accumulate = to.accumulate});
    }
  }

  /// to = factor * gradient^T narrow
  template <class T>
  void b_gradient(std::size_t rows, Strided<const T> gradient, const T* narrow, GradientOut<T> to,
                  T factor) const {
    if (to.wanted()) {
      gemm<T>({.m = out(),
               .n = rank(),
               .k = rows,
               .a = {gradient.data, gradient.stride, true},
               .b = {narrow, rank()},
               .c = {to.data, rank()},
               .accumulate = to.accumulate,
               .scale = factor});
    }
  }

 private:
  std::size_t masked_size(std::size_t rows) const { return dropout == 0 ? 0 : rows * in(); }

  /// `x` after dropout: itself if there is none, and otherwise written to `spare`.
  template <class T>
  const T* masked(std::size_t rows, const T* x, T* spare) const {
    if (dropout == 0) {
      return x;
    }
    apply_dropout(mask, rows * in(), x, spare);
    return spare;
  }
};

template <class T>
struct LowRankProducts {
  decltype(&LowRank::project<T>) project = &LowRank::project<T>;
  decltype(&LowRank::add_output<T>) add_output = &LowRank::add_output<T>;
  decltype(&LowRank::project_back<T>) project_back = &LowRank::project_back<T>;
  decltype(&LowRank::add_input_gradient<T>) add_input_gradient = &LowRank::add_input_gradient<T>;
  decltype(&LowRank::a_gradient<T>) a_gradient = &LowRank::a_gradient<T>;
  decltype(&LowRank::b_gradient<T>) b_gradient = &LowRank::b_gradient<T>;
};

/// A linear layer reaches the functions above only through this, so a program that adds no adapter
/// does not compile them.
struct LowRankOps : LowRankProducts<float>, LowRankProducts<double> {
  decltype(&LowRank::checked) checked = &LowRank::checked;
};

inline constexpr LowRankOps low_rank_ops{};

}  // namespace lockstep::detail
