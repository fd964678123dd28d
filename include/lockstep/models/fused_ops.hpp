#pragma once

// The ops that only the language models need. Most join two ordinary ops, to keep less.

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/kernels/head.hpp"
#include "lockstep/kernels/rotary.hpp"

namespace lockstep::detail {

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
      activation_backward<T>(
          input.numel(),
          {.curve = curve_of(form), .input = read<T>(input), .output = write<T>(hidden)},
          {.output = read<T>(slopes), .input = write<T>(slopes)});
    });
    map.parameter_gradients(gradient, hidden, inputs);
    inputs.add(2, slopes);
  };
  return record(map.forward(gelu(x.detach(), form), weight, bias), {weight, bias, x}, backward);
}

/// `linear(curve(gate) * up, weight, bias)`, which likewise keeps only its inputs.
inline Tensor swiglu_linear(const Tensor& gate, const Tensor& up, const Tensor& weight,
                            const Tensor& bias, Curve curve = Curve::silu) {
  const Affine map("Llama", gate, weight, bias, WeightLayout::out_in);
  const Tensor product = empty_like(gate);
  dispatch(gate.dtype(), [&]<class T>(T) {
    activation_forward<T>(gate.numel(), {curve, read<T>(gate), read<T>(up), write<T>(product)});
  });
  const auto backward = [map, curve, gates = gate.detach(), ups = up.detach(),
                         matrix = weight.detach()](const Tensor& gradient, Gradients& inputs) {
    const Tensor hidden = empty_like(gates);  // First the product's gradient, then the product.
    map.input_gradient(gradient, matrix, {hidden});
    const Tensor gate_grad = reuse(gates);
    const Tensor up_grad = reuse(ups);
    dispatch(hidden.dtype(), [&]<class T>(T) {
      activation_backward<T>(hidden.numel(),
                             {curve, read<T>(gates), read<T>(ups), write<T>(hidden)},
                             {read<T>(hidden), write<T>(gate_grad), write<T>(up_grad)});
    });
    map.parameter_gradients(gradient, hidden, inputs);
    inputs.add(2, gate_grad);
    inputs.add(3, up_grad);
  };
  return record(map.forward(product, weight, bias), {weight, bias, gate, up}, backward);
}

struct RotaryOptions {
  std::vector<double> frequencies{};  ///< Radians per position, for each of a head's pairs.
  std::size_t first = 0;              ///< The first row's position, from which they count up.
  Tensor positions{};  ///< Or, if defined, each row's: integers of shape [batch, time].
  double factor = 1;   ///< Multiplies the result.
};

/// Rotary positions for `x`, [batch, time, heads * head_width].
inline Tensor rotary(const Tensor& x, RotaryOptions options) {
  if (options.positions.defined()) {
    if (options.positions.shape() != Shape{x.size(0), x.size(1)}) {
      fail("rotary: positions of shape ", describe(options.positions.shape()),
           " do not fit an input of shape ", describe(x.shape()));
    }
    options.positions = checked_indices("rotary", "position", options.positions, never);
  }
  const auto turn = [how = std::move(options)](const Tensor& from, const Tensor& to,
                                               bool backward) {
    const std::size_t width = from.size(2);
    dispatch(from.dtype(), [&]<class T>(T) {
      rotate_pairs<T>(
          {from.size(0), from.size(1), width / (2 * how.frequencies.size()), how.frequencies,
           how.first, backward, read<std::int32_t>(how.positions), how.factor},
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

inline Tensor rotary(const Tensor& x, std::size_t head_width, double theta, std::size_t first) {
  return rotary(x, {.frequencies = rotary_frequencies(head_width, theta), .first = first});
}

/// `cross_entropy(linear(x, weight), targets)`, with the logits of one block of tokens at a time.
/// Rows whose target is ignored get no logits. A block has at most `most_tokens`.
inline Tensor head_loss(const Tensor& x, const Tensor& weight, const Tensor& targets,
                        std::size_t most_tokens = never) {
  require_alike("loss", x, weight);
  const HeadShape shape{.tokens = row_count("loss", x),
                        .width = weight.size(1),
                        .vocabulary = weight.size(0),
                        .most_tokens = most_tokens};
  if (x.size(-1) != shape.width) {
    fail("loss: hidden states of shape ", describe(x.shape()), " do not fit a head of shape ",
         describe(weight.shape()));
  }
  const Targets checked("loss", x, targets, shape.vocabulary, ignored_index);
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> counted;
  const auto all = checked.classes.values<std::int32_t>();
  for (std::size_t row = 0; row < all.size(); ++row) {
    if (all[row] != ignored_index) {
      rows.push_back(static_cast<std::int32_t>(row));
      counted.push_back(all[row]);
    }
  }
  // Gathering the rows copies them, which would cost more memory than a few logits save.
  if (rows.size() < all.size() &&
      (all.size() - rows.size()) * shape.vocabulary >= all.size() * shape.width) {
    const Tensor chosen =
        embedding(Tensor({rows.size()}, rows), reshape(x, {all.size(), shape.width}));
    // Fewer rows must not mean a larger block than a plan for all of them allows.
    const std::size_t block =
        dispatch(x.dtype(), [&]<class T>(T) { return shape.block_tokens<T>(); });
    return head_loss(chosen, weight, Tensor({rows.size()}, counted), block);
  }
  const std::size_t size = dispatch(x.dtype(), [&]<class T>(T) { return shape.kept_size<T>(); });
  const Tensor kept =
      size != 0 && will_record({x, weight}) ? Tensor::empty({size}, x.dtype()) : Tensor();
  const auto operands = [shape, kept, classes = checked.classes, input = x.detach(),
                         matrix = weight.detach()]<class T>(T) {
    return HeadLoss<T>{shape,         read<T>(input), read<T>(matrix), read<std::int32_t>(classes),
                       ignored_index, write<T>(kept)};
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
