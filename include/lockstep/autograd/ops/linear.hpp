#pragma once

// Rows times a weight matrix, plus a bias and an adapter. Every linear layer is computed by
// `Affine`, also where it is fused with an activation or a loss.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/autograd/backward.hpp"
#include "lockstep/autograd/ops/low_rank.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/kernels/args/integer_product.hpp"
#include "lockstep/kernels/gemm.hpp"

namespace lockstep {
namespace detail {

/// How a weight is stored. PyTorch's layers use [out, in], and GPT-2's files [in, out].
enum class WeightLayout : std::uint8_t { out_in, in_out };

/// All that a linear layer consists of.
struct LinearOperands {
  Tensor weight{};
  Tensor bias{};  ///< May be undefined.
  WeightLayout layout = WeightLayout::out_in;
  LowRank adapter{};  ///< May be undefined.
  MatmulChoice matmul{};

  /// The inputs to record for an op of this layer. `others` start at `Affine::first_input`.
  std::vector<Tensor> followed_by(std::initializer_list<Tensor> others) const;
};

/// The three products of one linear map, from [rows, in] to [rows, out]. Each has a form for
/// tensors, and one for a block of rows in memory.
class Affine {
 public:
  static constexpr std::size_t first_input = 4;

  /// The gradient of the output, with what both backward products derive from it.
  struct OutputGradient {
    Tensor whole;
    Tensor back;  ///< [rows, rank], with an adapter.
  };

  Affine(std::string_view op, const Tensor& x, const LinearOperands& layer);

  std::size_t outputs() const { return out_; }

  /// A copy that holds only what the backward pass of `x` reads.
  Affine for_backward(const Tensor& x) const;

  template <class T>
  void forward(std::size_t rows, const T* x, Strided<T> y) const {
    base_forward<T>(rows, x, y);
    if (adapter_.defined()) {
      (adapter_.*products<T>().project)(rows, x, write<T>(narrow_));
      (adapter_.*products<T>().add_output)(rows, read<T>(narrow_), y);
    }
  }

  Tensor forward(const Tensor& x) const;

  /// A copy for some of the rows, whose forward leaves this one's state alone.
  Affine for_block(Range rows) const;

  /// The backward pass of `scale` times the block that forward last computed. It adds to the
  /// gradients of the layer's own tensors. With a bias, `scale` must be 1.
  template <class T>
  void backward(std::size_t rows, Strided<const T> gradient, const T* x, GradientOut<T> to,
                Gradients& inputs, T scale) const {
    const Tensor back = project_back<T>(rows, gradient, scale);
    if (to.wanted()) {
      input_gradient<T>(rows, gradient, back, to, scale);
    }
    parameter_gradients<T>(rows, gradient, back, x, inputs, scale);
  }

  /// The same for a map that has no adapter, and whose own tensors are frozen.
  template <class T>
  void frozen_backward(std::size_t rows, Strided<const T> gradient, T* to) const {
    base_input_gradient<T>(rows, gradient, {to, false}, 1);
  }

  OutputGradient begin_backward(const Tensor& gradient) const;
  void input_gradient(const OutputGradient& gradient, const Gradients::Sink& sink) const;

  /// Adds to the gradients of the layer's own tensors.
  void parameter_gradients(const OutputGradient& gradient, const Tensor& x,
                           Gradients& inputs) const;

 private:
  template <class T>
  const LowRankProducts<T>& products() const {
    return *adapter_.ops;
  }

  template <class T>
  Tensor project_back(std::size_t rows, Strided<const T> gradient, T scale) const {
    if (!adapter_.defined()) {
      return {};
    }
    Tensor back = Tensor::empty({rows, adapter_.rank()}, narrow_.dtype());
    (adapter_.*products<T>().project_back)(rows, gradient, write<T>(back), scale);
    return back;
  }

  template <class T>
  void input_gradient(std::size_t rows, Strided<const T> gradient, const Tensor& back,
                      GradientOut<T> to, T scale) const {
    base_input_gradient<T>(rows, gradient, to, scale);
    if (adapter_.defined()) {
      (adapter_.*products<T>().add_input_gradient)(rows, read<T>(back), to.data);
    }
  }

  template <class T>
  void parameter_gradients(std::size_t rows, Strided<const T> gradient, const Tensor& back,
                           const T* x, Gradients& inputs, T scale) const {
    base_gradients<T>(rows, gradient, x, inputs, scale);
    if (adapter_.defined()) {
      (adapter_.*products<T>().a_gradient)(rows, read<T>(back), x, gradient_out<T>(inputs, 2));
      (adapter_.*products<T>().b_gradient)(rows, gradient, read<T>(narrow_),
                                           gradient_out<T>(inputs, 3), scale);
    }
  }

  // The products of the weight and the bias alone.

  /// `of_b` says how b is stored.
  template <class T>
  void multiply(const Product<T>& product, const Packing& of_b) const {
    if constexpr (std::is_same_v<T, float>) {
      if (const auto mixed = of_b.packed() ? of_b.ops->gemm : matmul_.gemm) {
        mixed({product, of_b, matmul_.matmul});
        return;
      }
    }
    gemm(product);
  }

  template <class T>
  Factor<T> weight_factor(bool transposed) const {
    const Packing& packing = packing_of(weight_);
    return packing.packed() ? Factor<T>{reinterpret_cast<const T*>(packed_matrix(weight_).data),
                                        packing.row_words(), transposed}
                            : Factor<T>{read<T>(weight_), weight_.size(1), transposed};
  }

  template <class T>
  void base_forward(std::size_t rows, const T* x, Strided<T> y) const {
    multiply<T>({.m = rows,
                 .n = out_,
                 .k = in_,
                 .a = {x, in_},
                 .b = weight_factor<T>(out_in_),
                 .c = y,
                 .bias = read<T>(bias_)},
                packing_of(weight_));
  }

  template <class T>
  void base_input_gradient(std::size_t rows, Strided<const T> gradient, GradientOut<T> to,
                           T scale) const {
    multiply<T>({.m = rows,
                 .n = in_,
                 .k = out_,
                 .a = {gradient.data, gradient.stride},
                 .b = weight_factor<T>(!out_in_),
                 .c = {to.data, in_},
                 .accumulate = to.accumulate,
                 .scale = scale},
                packing_of(weight_));
  }

  template <class T>
  void base_gradients(std::size_t rows, Strided<const T> gradient, const T* x, Gradients& inputs,
                      T scale) const {
    column_sums<T>(rows, out_, gradient, gradient_out<T>(inputs, 1));
    if (const GradientOut<T> to = gradient_out<T>(inputs, 0); to.wanted()) {
      const Strided<const T> left = out_in_ ? gradient : Strided<const T>{x, in_};
      const Strided<const T> right = out_in_ ? Strided<const T>{x, in_} : gradient;
      const std::size_t n = out_in_ ? in_ : out_;
      multiply<T>({.m = out_in_ ? out_ : in_,
                   .n = n,
                   .k = rows,
                   .a = {left.data, left.stride, true},
                   .b = {right.data, right.stride},
                   .c = {to.data, n},
                   .accumulate = to.accumulate,
                   .scale = scale},
                  {});
    }
  }

  Tensor weight_;
  Tensor bias_;
  LowRank adapter_;
  MatmulChoice matmul_;
  Tensor narrow_;  // Forward fills it, for backward. Copies of this map share it.
  bool out_in_;
  std::size_t rows_ = 0;
  std::size_t in_ = 0;
  std::size_t out_ = 0;
};

Tensor affine(std::string_view op, const Tensor& x, const LinearOperands& layer);

}  // namespace detail

/// `x` is [..., in], `weight` [out, in] and `bias`, if there is one, [out]. Returns [..., out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/linear.ipp"
#endif
