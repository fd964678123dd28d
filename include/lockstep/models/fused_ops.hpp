#pragma once

// The ops that only the language models need. Most join two ordinary ops, to keep less.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/kernels/head.hpp"
#include "lockstep/kernels/rotary.hpp"

namespace lockstep::detail {

/// Replaces `slopes`, the gradient of `Curve`'s output, with that of its input `x`, and writes the
/// output again.
template <template <class> class Curve, class T>
void activation_again(std::size_t count, const T* x, T* slopes, T* output) {
  const auto body = [](Vec<T> at, Vec<T>& slope, Vec<T>& y) {
    slope *= Curve<T>::slope(at);
    y = Curve<T>::value(at);
  };
  each(count, body, x, slopes, write_only(output));
}

/// `gelu(x)` times a weight stored as [in, out]. GELU's output is a quarter of a block's
/// activations, and its slope needs the same exponential, so backward makes it again.
inline Tensor gelu_affine(const Tensor& x, Gelu form, const Tensor& weight, const Tensor& bias) {
  const Affine map("GPT2", x, weight, bias, WeightLayout::in_out);
  const auto backward = [map, form, input = x.detach(), matrix = weight.detach()](
                            const Tensor& gradient, Gradients& inputs) {
    const Tensor slopes = empty_like(input);
    map.input_gradient(gradient, matrix, {slopes});
    const Tensor hidden = reuse(input);
    dispatch(input.dtype(), [&]<class T>(T) {
      const auto kernel = form == Gelu::erf ? activation_again<GeluErfCurve, T>
                                            : activation_again<GeluTanhCurve, T>;
      kernel(input.numel(), read<T>(input), write<T>(slopes), write<T>(hidden));
    });
    map.parameter_gradients(gradient, hidden, inputs);
    inputs.add(2, slopes);
  };
  return record(map.forward(gelu(x.detach(), form), weight, bias), {weight, bias, x}, backward);
}

/// `linear(silu(gate) * up, weight, bias)`, which likewise keeps only its inputs.
inline Tensor swiglu_linear(const Tensor& gate, const Tensor& up, const Tensor& weight,
                            const Tensor& bias) {
  const Affine map("Llama", gate, weight, bias, WeightLayout::out_in);
  const Tensor product = empty_like(gate);
  dispatch(gate.dtype(), [&]<class T>(T) {
    swiglu_forward(gate.numel(), read<T>(gate), read<T>(up), write<T>(product));
  });
  const auto backward = [map, gates = gate.detach(), ups = up.detach(), matrix = weight.detach()](
                            const Tensor& gradient, Gradients& inputs) {
    const Tensor hidden = empty_like(gates);  // First the product's gradient, then the product.
    map.input_gradient(gradient, matrix, {hidden});
    const Tensor gate_grad = reuse(gates);
    const Tensor up_grad = reuse(ups);
    dispatch(hidden.dtype(), [&]<class T>(T) {
      const auto body = [](Vec<T> g, Vec<T> u, Vec<T>& y, Vec<T>& dg, Vec<T>& du) {
        const Vec<T> opened = SiluCurve<T>::value(g);
        dg = y * u * SiluCurve<T>::slope(g);
        du = y * opened;
        y = opened * u;
      };
      each(hidden.numel(), body, read<T>(gates), read<T>(ups), write<T>(hidden),
           write_only(write<T>(gate_grad)), write_only(write<T>(up_grad)));
    });
    map.parameter_gradients(gradient, hidden, inputs);
    inputs.add(2, gate_grad);
    inputs.add(3, up_grad);
  };
  return record(map.forward(product, weight, bias), {weight, bias, gate, up}, backward);
}

/// Rotary positions for `x`, [batch, time, heads * head_width], whose first position is `first`.
inline Tensor rotary(const Tensor& x, std::size_t head_width, double theta, std::size_t first) {
  const auto turn = [first, head_width, frequencies = rotary_frequencies(head_width, theta)](
                        const Tensor& from, const Tensor& to, bool backward) {
    const std::size_t width = from.size(2);
    dispatch(from.dtype(), [&]<class T>(T) {
      rotate_pairs<T>(
          {from.size(0), from.size(1), width / head_width, frequencies, first, backward},
          {read<T>(from), width}, {write<T>(to), width});
    });
  };
  const Tensor out = empty_like(x);
  turn(x, out, false);
  return record(out, {x}, [turn](const Tensor& gradient, Gradients& inputs) {
    const Tensor result = reuse(gradient);
    turn(gradient, result, true);
    inputs.add(0, result);
  });
}

/// `cross_entropy(linear(x, weight), targets)`, with the logits of one block of tokens at a time.
inline Tensor head_loss(const Tensor& x, const Tensor& weight, const Tensor& targets) {
  require_alike("loss", x, weight);
  const HeadShape shape{row_count("loss", x), weight.size(1), weight.size(0)};
  if (x.size(-1) != shape.width) {
    fail("loss: hidden states of shape ", describe(x.shape()), " do not fit a head of shape ",
         describe(weight.shape()));
  }
  const Targets checked("loss", x, targets, shape.vocabulary, ignored_index);
  const std::size_t size = dispatch(x.dtype(), [&]<class T>(T) { return shape.kept_size<T>(); });
  const Tensor kept =
      size != 0 && will_record({x, weight}) ? Tensor::empty({size}, x.dtype()) : Tensor();
  const auto operands = [shape, kept, classes = checked.classes, input = x.detach(),
                         matrix = weight.detach()]<class T>(T) {
    return HeadLoss<T, std::int32_t>{shape,           read<T>(input),
                                     read<T>(matrix), read<std::int32_t>(classes),
                                     ignored_index,   write<T>(kept)};
  };
  const double total = dispatch(x.dtype(), [&](auto zero) { return head_forward(operands(zero)); });
  return record(Tensor::full({}, total * checked.share, x.dtype()), {x, weight},
                [operands, share = checked.share](const Tensor& gradient, Gradients& inputs) {
                  dispatch(gradient.dtype(), [&]<class T>(T zero) {
                    const GradientOut<T> input_grad = gradient_out<T>(inputs, 0);
                    head_backward(operands(zero), static_cast<T>(gradient.item() * share),
                                  input_grad, gradient_out<T>(inputs, 1));
                  });
                });
}

}  // namespace lockstep::detail
