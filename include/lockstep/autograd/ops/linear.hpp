#pragma once

// Rows times a weight matrix, plus a bias.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/kernels/gemm.hpp"

namespace lockstep {
namespace detail {

/// How a weight is stored. PyTorch's layers use [out, in], and GPT-2's files [in, out].
enum class WeightLayout : std::uint8_t { out_in, in_out };

/// The three products of one linear map, from [rows, in] to [rows, out].
class Affine {
 public:
  Affine(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias,
         WeightLayout layout)
      : out_in_(layout == WeightLayout::out_in) {
    require_alike(op, x, weight);
    if (weight.shape().size() != 2 || x.shape().empty() ||
        x.size(-1) != weight.size(out_in_ ? 1 : 0)) {
      fail(op, ": an input of shape ", describe(x.shape()), " does not fit a weight of shape ",
           describe(weight.shape()), ", which is ", out_in_ ? "[out, in]" : "[in, out]");
    }
    rows_ = row_count(op, x);
    in_ = x.size(-1);
    out_ = weight.size(out_in_ ? 0 : 1);
    if (bias.defined()) {
      require_features(op, "bias", bias, out_, x);
    }
  }

  Tensor forward(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    Tensor y = Tensor::empty(with_last(x.shape(), out_), x.dtype());
    dispatch(x.dtype(), [&]<class T>(T) {
      gemm<T>({.m = rows_,
               .n = out_,
               .k = in_,
               .a = {read<T>(x), in_},
               .b = {read<T>(weight), weight.size(1), out_in_},
               .c = {write<T>(y), out_},
               .bias = read<T>(bias)});
    });
    return y;
  }

  void input_gradient(const Tensor& gradient, const Tensor& weight,
                      const Gradients::Sink& sink) const {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      gemm<T>({.m = rows_,
               .n = in_,
               .k = out_,
               .a = {read<T>(gradient), out_},
               .b = {read<T>(weight), weight.size(1), !out_in_},
               .c = {write<T>(sink.tensor), in_},
               .accumulate = sink.accumulate});
    });
  }

  /// Hands over the gradients of the weight and the bias, which are inputs 0 and 1.
  void parameter_gradients(const Tensor& gradient, const Tensor& x, Gradients& inputs) const {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      column_sums<T>(rows_, out_, {read<T>(gradient), out_}, gradient_out<T>(inputs, 1));
      if (const GradientOut<T> to = gradient_out<T>(inputs, 0); to.wanted()) {
        const std::size_t m = out_in_ ? out_ : in_;
        const std::size_t n = out_in_ ? in_ : out_;
        gemm<T>({.m = m,
                 .n = n,
                 .k = rows_,
                 .a = {read<T>(out_in_ ? gradient : x), m, true},
                 .b = {read<T>(out_in_ ? x : gradient), n},
                 .c = {to.data, n},
                 .accumulate = to.accumulate});
      }
    });
  }

 private:
  bool out_in_;
  std::size_t rows_ = 0;
  std::size_t in_ = 0;
  std::size_t out_ = 0;
};

inline Tensor affine(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                     WeightLayout layout) {
  const Affine map(op, x, weight, bias, layout);
  return record(map.forward(x, weight, bias), {weight, bias, x},
                [map, input = keep_for(weight, x), matrix = keep_for(x, weight)](
                    const Tensor& gradient, Gradients& inputs) {
                  map.parameter_gradients(gradient, input, inputs);
                  if (inputs.wanted(2)) {
                    map.input_gradient(gradient, matrix, inputs.sink(2));
                  }
                });
}

}  // namespace detail

/// `x` is [..., in], `weight` [out, in] and `bias`, if there is one, [out]. Returns [..., out].
inline Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) {
  return detail::affine("linear", x, weight, bias, detail::WeightLayout::out_in);
}

}  // namespace lockstep
