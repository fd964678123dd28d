#pragma once

#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::vector<Tensor> LinearOperands::followed_by(
    std::initializer_list<Tensor> others) const {
  std::vector<Tensor> inputs(4 + others.size());
  Tensor* next = inputs.data();
  for (const Tensor* own : {&weight, &bias, &adapter.a, &adapter.b}) {
    *next++ = *own;
  }
  for (const Tensor& other : others) {
    *next++ = other;
  }
  return inputs;
}

LOCKSTEP_INLINE Affine::Affine(std::string_view op, const Tensor& x, const LinearOperands& layer)
    : matmul_(layer.matmul), out_in_(layer.layout == WeightLayout::out_in) {
  const Tensor& weight = layer.weight;
  require_alike(op, x, weight);
  if (weight.shape().size() != 2 || x.shape().empty() ||
      x.size(-1) != weight.size(out_in_ ? 1 : 0)) {
    fail(op, ": an input of shape ", describe(x.shape()), " does not fit a weight of shape ",
         describe(weight.shape()), ", which is ", out_in_ ? "[out, in]" : "[in, out]");
  }
  rows_ = row_count(op, x);
  in_ = x.size(-1);
  out_ = weight.size(out_in_ ? 0 : 1);
  weight_ = weight.detach();
  if (layer.bias.defined()) {
    require_features(op, "bias", layer.bias, out_, x);
    bias_ = layer.bias.detach();
  }
  if (layer.adapter.defined()) {
    adapter_ = (layer.adapter.*layer.adapter.ops->checked)(op, x, out_);
    narrow_ = Tensor::empty({rows_, adapter_.rank()}, x.dtype());
  }
}

LOCKSTEP_INLINE Affine Affine::for_backward(const Tensor& x) const {
  Affine kept = *this;
  kept.weight_ = keep_for(x, weight_);
  kept.bias_ = {};
  return kept;
}

LOCKSTEP_INLINE Tensor Affine::forward(const Tensor& x) const {
  Tensor y = Tensor::empty(with_last(x.shape(), out_), x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) { forward<T>(rows_, read<T>(x), {write<T>(y), out_}); });
  return y;
}

LOCKSTEP_INLINE Affine Affine::for_block(Range rows) const {
  Affine copy = *this;
  if (adapter_.defined()) {
    copy.narrow_ = Tensor::empty({rows.size(), adapter_.rank()}, narrow_.dtype());
    copy.adapter_.mask = adapter_.mask.from(rows.begin * in_);
  }
  return copy;
}

LOCKSTEP_INLINE Affine::OutputGradient Affine::begin_backward(const Tensor& gradient) const {
  return dispatch(gradient.dtype(), [&]<class T>(T) {
    return OutputGradient{gradient, project_back<T>(rows_, {read<T>(gradient), out_}, 1)};
  });
}

LOCKSTEP_INLINE void Affine::input_gradient(const OutputGradient& gradient,
                                            const Gradients::Sink& sink) const {
  dispatch(gradient.whole.dtype(), [&]<class T>(T) {
    input_gradient<T>(rows_, {read<T>(gradient.whole), out_}, gradient.back,
                      {write<T>(sink.tensor), sink.accumulate}, 1);
  });
}

LOCKSTEP_INLINE void Affine::parameter_gradients(const OutputGradient& gradient, const Tensor& x,
                                                 Gradients& inputs) const {
  dispatch(gradient.whole.dtype(), [&]<class T>(T) {
    parameter_gradients<T>(rows_, {read<T>(gradient.whole), out_}, gradient.back, read<T>(x),
                           inputs, 1);
  });
}

LOCKSTEP_INLINE Tensor affine(std::string_view op, const Tensor& x, const LinearOperands& layer) {
  const Affine whole(op, x, layer);
  const Tensor& reads_input = layer.weight.requires_grad() ? layer.weight : layer.adapter.a;
  return record(whole.forward(x), layer.followed_by({x}),
                [map = whole.for_backward(x), input = keep_for(reads_input, x)](
                    const Tensor& of_output, Gradients& inputs) {
                  const Affine::OutputGradient gradient = map.begin_backward(of_output);
                  map.parameter_gradients(gradient, input, inputs);
                  if (inputs.wanted(Affine::first_input)) {
                    map.input_gradient(gradient, inputs.sink(Affine::first_input));
                  }
                });
}

}  // namespace detail

LOCKSTEP_INLINE Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return detail::affine("linear", x, {weight, bias});
}

}  // namespace lockstep
