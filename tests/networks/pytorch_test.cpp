#include <cmath>
#include <limits>
#include <string>

#include "networks/recorded.hpp"

namespace lockstep::testing {
namespace {

using Inputs = const Tensors&;

TEST_CASE("activations and their gradients are PyTorch's, at their kinks and far out") {
  check_layer("logsigmoid", LogSigmoid());
  check_layer("mish", Mish());
  check_layer("relu6", ReLU6());
  check_layer("hardswish", Hardswish());
  check_layer("hardsigmoid", Hardsigmoid());
  check_layer("leaky_relu", LeakyReLU());
  check_layer("elu tails", ELU(1.5));
  check_layer("softplus tails", Softplus(2));
  check_op("log1p tails", [](Inputs x) { return log1p(x[0]); });
  check_op("sin tails", [](Inputs x) { return sin(x[0]); });
  check_op("cos tails", [](Inputs x) { return cos(x[0]); });
}

TEST_CASE("comparisons and choices are PyTorch's, with ties, infinities and NaN") {
  check_op("comparisons", [](Inputs x) {
    return stack({x[0]<x[1], x[0] <= x[1], x[0]> x[1], x[0] >= x[1], x[0] == x[1], x[0] != x[1]});
  });
  check_op("logic", [](Inputs x) {
    return stack({~(x[0] > 0), (x[0] > 0) & (x[0] < 1), (0 > x[0]) | (x[0] > 1)});
  });
  check_op("maximum", [](Inputs x) { return maximum(x[0], x[1]); });
  check_op("minimum", [](Inputs x) { return minimum(x[0], x[1]); });
  check_op("clamp", [](Inputs x) { return clamp(x[0], -1, 0.5); });
  check_op("where", [](Inputs x) { return where(x[0], x[1], x[2]); });
  check_op("masked_fill", [](Inputs x) {
    return masked_fill(x[0], x[1], -std::numeric_limits<double>::infinity());
  });
}

TEST_CASE("reductions over several dimensions are PyTorch's") {
  check_op("sum", [](Inputs x) { return sum(x[0], {0, -1}); });
  check_op("mean", [](Inputs x) { return mean(x[0], {2, 1}, true); });
  check_op("max", [](Inputs x) { return max(x[0], {0, 2}); });
  check_op("min", [](Inputs x) {
    return flat({min(x[0], 1), min(x[0]), argmin(x[0], 1)}, x[0].dtype());
  });
  check_op("var", [](Inputs x) {
    return flat({var(x[0], {0, 2}), var(x[0]), var(x[0], 1, false, 0)}, x[0].dtype());
  });
  check_op("stddev", [](Inputs x) { return stddev(x[0], 1); });
  check_op("logsumexp", [](Inputs x) { return logsumexp(x[0], 1); });
}

TEST_CASE("indexing and reshaping are PyTorch's") {
  check_op("gather", [](Inputs x) { return gather(x[0], 1, x[1]); });
  check_op("index_select", [](Inputs x) { return index_select(x[0], 2, x[1]); });
  check_op("select", [](Inputs x) { return select(x[0], 1, -1); });
  check_op("stack", [](Inputs x) { return stack({x[0], x[1], x[0]}, -2); });
  check_op("chunk", [](Inputs x) {
    const Tensors pieces = chunk(x[0], 4, 2);
    return concat(Tensors(pieces.rbegin(), pieces.rend()), 2);
  });
  check_op("squeeze", [](Inputs x) { return unsqueeze(squeeze(squeeze(x[0], 1)), -2); });
  check_op("expand", [](Inputs x) {
    return reshape(expand(x[0], {2, -1, 4}), {-1, x[0].size(1) + 1});
  });
  check_op("pad", [](Inputs x) { return pad(x[0], {2, -1, 0, 3}, {.value = 1.5}); });
  check_op("pad reflect", [](Inputs x) { return pad(x[0], {4, 1, 0, 2}, {PadMode::reflect}); });
  check_op("pad replicate", [](Inputs x) { return pad(x[0], {4, 1, 0, 2}, {PadMode::replicate}); });
  check_op("pad circular", [](Inputs x) { return pad(x[0], {4, 1, 0, 2}, {PadMode::circular}); });
  check_op("one_hot", [](Inputs x) { return one_hot(x[0], 4); });
  check_op("arange", [](Inputs) {
    return flat({arange(3), arange(1, 0, -0.375), ones({2})}, DType::float64);
  });
}

Tensor four_weights(const Tensor& like) {
  return doubles({4}, {0.5, 2, 0, 3}).copy(like.dtype());
}

Tensor sparse_targets(const Tensor& like) {
  return doubles({3, 4}, {0, 1, 0, 0, 0.5, 0, 0.5, 0, 0.25, 0.25, 0.25, 0.25}).copy(like.dtype());
}

TEST_CASE("elementwise losses are PyTorch's, at logits of 0 and of 10,000") {
  check_op("mse each",
           [](Inputs x) { return mse_loss(x[0], x[1], {.reduction = Reduction::none}); });
  check_op("l1", [](Inputs x) { return l1_loss(x[0], x[1]); });
  check_op("huber", [](Inputs x) {
    return huber_loss(x[0], x[1], {.reduction = Reduction::sum, .delta = 1.5});
  });
  check_op("smooth_l1", [](Inputs x) { return smooth_l1_loss(x[0], x[1], {.beta = 0.5}); });
  check_op("bce logits", [](Inputs x) {
    return binary_cross_entropy_with_logits(x[0], x[1], {.reduction = Reduction::none});
  });
  check_op("bce logits weighted", [](Inputs x) {
    const Tensor weight = four_weights(x[0]);
    return binary_cross_entropy_with_logits(x[0], x[1],
                                            {.weight = weight, .pos_weight = weight + 1});
  });
  check_op("bce", [](Inputs x) {
    const Tensor truth = doubles({2, 4}, {1, 0, 0.25, 0, 1, 0.5, 1, 0}).copy(x[0].dtype());
    return binary_cross_entropy(x[0], truth, {.weight = four_weights(x[0])});
  });
  check_op("kl_div", [](Inputs x) { return kl_div(x[0], x[1], {Reduction::batchmean}); });
  check_op("kl_div zeros",
           [](Inputs x) { return kl_div(x[0], sparse_targets(x[0]), {Reduction::sum}); });
  check_op("kl_div log", [](Inputs x) { return kl_div(x[0], x[1], {Reduction::none, true}); });
}

TEST_CASE("losses over classes are PyTorch's") {
  const Call weighted = [](Inputs x) {
    return cross_entropy(x[0], x[1], {.weight = four_weights(x[0]), .label_smoothing = 0.25});
  };
  check_op("classes each",
           [](Inputs x) { return cross_entropy(x[0], x[1], {.reduction = Reduction::none}); });
  check_op("classes weighted", weighted);
  check_op("nll", [](Inputs x) {
    return nll_loss(x[0], x[1], {.weight = four_weights(x[0]), .ignore_index = 1});
  });
  check_op("soft", [](Inputs x) { return cross_entropy(x[0], x[1]); });
  check_op("soft", [](Inputs x) { return cross_entropy(x[0], x[1], {}); });
  check_op("soft weighted", weighted);
}

TEST_CASE("convolutions and pooling are PyTorch's") {
  check_layer("Conv2d", Conv2d(4, 6, 2, {.stride = 2, .padding = 1, .dilation = 2, .groups = 2}));
  check_layer("Conv2d depthwise", Conv2d(4, 4, 3, {.padding = 1, .groups = 4}, false));
  check_layer("Conv1d", Conv1d(4, 2, 3, {.stride = 2, .padding = 3, .dilation = 2, .groups = 2}));
  check_layer(
      "ConvTranspose2d",
      ConvTranspose2d(4, 2, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2}));
  check_layer("ConvTranspose2d dilated",
              ConvTranspose2d(1, 2, 2, {.output_padding = 2, .dilation = 3}));
  check_layer("MaxPool1d", MaxPool1d(3, {.stride = 2, .padding = 1}));
  check_layer("AvgPool1d", AvgPool1d(3, {.stride = 2, .padding = 1}));
  check_layer("AdaptiveAvgPool1d", AdaptiveAvgPool1d(3));
  check_layer("AdaptiveMaxPool1d", AdaptiveMaxPool1d(2));
  check_layer("AdaptiveAvgPool2d", AdaptiveAvgPool2d(3, 4));
  check_layer("AdaptiveMaxPool2d", AdaptiveMaxPool2d(2));
}

TEST_CASE("BatchNorm and GroupNorm are PyTorch's, and so are the running statistics") {
  check_layer("BatchNorm2d", BatchNorm2d(4));
  check_layer("BatchNorm2d eval", BatchNorm2d(4), false);
  check_layer("BatchNorm1d", BatchNorm1d(3, {.eps = 0.01, .momentum = 0.5}));
  check_layer("BatchNorm1d constant", BatchNorm1d(1));
  check_layer("BatchNorm1d bare", BatchNorm1d(4, {.affine = false, .track_running_stats = false}),
              false);
  check_layer("GroupNorm", GroupNorm(2, 4));
}

TEST_CASE("LSTM and GRU are PyTorch's on packed sequences, whatever the padding holds") {
  LSTM lstm(2, 3, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  for (const bool recomputed : {false, true}) {
    lstm.set_recompute(recomputed);
    check_case("LSTM", lstm, [&](Inputs x) {
      const RecurrentOutputs out = lstm.run(x[0], {.lengths = x[1], .hidden = x[2], .cell = x[3]});
      return flat({out.output, out.hidden, out.cell}, x[0].dtype());
    });
  }
  check_layer("LSTM plain", LSTM(2, 1, {.bias = false}));
  GRU gru(2, 3, {.num_layers = 2, .bidirectional = true});
  check_case("GRU", gru, [&](Inputs x) {
    const RecurrentOutputs out = gru.run(x[0], {.lengths = x[1], .hidden = x[2]});
    return flat({out.output, out.hidden}, x[0].dtype());
  });
}

TEST_CASE("attention and the encoder are PyTorch's, under every kind of mask") {
  // One query of the first may see no key.
  MultiheadAttention cross(6, 2, {.kdim = 3, .vdim = 1});
  check_case("attention across", cross, [&](Inputs x) {
    return cross(x[0], x[1], x[2], {x[3], x[4]});
  });
  MultiheadAttention packed(4, 2, {.bias = false, .batch_first = true});
  check_case("attention offsets", packed, [&](Inputs x) {
    return packed(x[0], x[1], x[2], {x[3], x[4]});
  });
  TransformerEncoderLayer layer(4, 2, {.dim_feedforward = 5, .dropout = 0, .batch_first = true});
  check_case("encoder layer", layer,
             [&](Inputs x) { return layer(x[0], {.key_padding_mask = x[1]}); });
  TransformerEncoder encoder(3, 1, 2,
                             {.dim_feedforward = 2,
                              .dropout = 0,
                              .activation = [](const Tensor& x) { return gelu(x); },
                              .layer_norm_eps = 0.01,
                              .norm_first = true});
  check_case("encoder", encoder, [&](Inputs x) { return encoder(x[0], {.is_causal = true}); });
}

}  // namespace
}  // namespace lockstep::testing
