#include "lockstep/nn/layers.hpp"

#include <algorithm>
#include <cmath>

#include "lockstep/nn/convolutions.hpp"
#include "lockstep/nn/pooling.hpp"
#include "lockstep/nn/self_attention.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

double layer_slope_error(Module& layer, const Shape& shape) {
  layer.to(DType::float64);
  std::vector<Parameter> parameters = layer.parameters();
  const Parameter input = parameters.emplace_back(noise(shape, 1));
  return slope_error(parameters, [&] { return layer(input); });
}

TEST_CASE("layers start from PyTorch's distributions") {
  const Linear layer(400, 100);
  const Conv2d convolution(16, 100, 5);
  for (const Parameter& weight : {layer.weight, convolution.weight}) {
    CHECK(max(abs(weight)).item() == Approx(0.05).epsilon(0.001));
    CHECK(mean(weight * weight).item() == Approx(0.05 * 0.05 / 3).epsilon(0.03));
  }
  CHECK(max(abs(layer.bias)).item() == Approx(0.047).margin(0.003));
  CHECK(mean(pow(Embedding(400, 100).weight, 2)).item() == Approx(1).epsilon(0.03));
  CHECK(LayerNorm(2).weight.to_vector() == Numbers{1, 1});
  CHECK(LayerNorm(2).bias.to_vector() == Numbers{0, 0});
  CHECK(RMSNorm(2).weight.to_vector() == Numbers{1, 1});
}

TEST_CASE("a Sequential applies its layers in order") {
  Sequential model;
  Linear& first = model.add<Linear>(2, 2);
  model.add<ReLU>();
  model.add(std::make_shared<Linear>(2, 1, false)).weight.assign(doubles({1, 2}, {10, 100}));
  first.weight.assign(doubles({2, 2}, {1, 1, 1, -1}));
  first.bias.assign(doubles({2}, {1, 0}));
  CHECK(model(Tensor({2}, std::vector{1.0F, 2.0F})).item() == 40);
  CHECK(model.size() == 3);
  CHECK(&model[0] == &first);
  CHECK_THROWS_WITH(model[3], contains("3 layers has no layer 3"));
  CHECK_THROWS_WITH(ModuleList()(noise({1}, 0)), contains("does not override forward"));
}

TEST_CASE("an Embedding looks up rows, and a row used twice gets both gradients") {
  Embedding table(3, 2);
  table.weight.assign(doubles({3, 2}, {1, 2, 3, 4, 5, 6}));
  const Tensor rows = table(integers({1, 3}, {2, 0, 2}));
  CHECK(rows.shape() == Shape{1, 3, 2});
  CHECK(rows.to_vector() == Numbers{5, 6, 1, 2, 5, 6});
  sum(rows).backward();
  CHECK(table.weight.grad().to_vector() == Numbers{1, 1, 0, 0, 2, 2});
  CHECK_THROWS_WITH(table(integers({1}, {3})), contains("token 3"));
}

TEST_CASE("the norms use their epsilon, weight and bias") {
  LayerNorm centred(2, 5);  // The row has mean 3 and variance 4, so it is divided by 3.
  centred.to(DType::float64);
  centred.weight.assign(doubles({2}, {3, 6}));
  centred.bias.assign(doubles({2}, {10, 20}));
  CHECK(gap(centred(doubles({2}, {1, 5})), doubles({2}, {8, 24})) < 1e-12);
  RMSNorm uncentred(2, 3);  // Its mean square is 13, so it is divided by 4.
  uncentred.to(DType::float64);
  uncentred.weight.assign(doubles({2}, {4, 8}));
  CHECK(gap(uncentred(doubles({2}, {1, 5})), doubles({2}, {1, 10})) < 1e-12);
}

TEST_CASE("the activation layers give their functions' values") {
  const Tensor x = doubles({1}, {-1});
  CHECK(ReLU()(x).item() == 0);
  CHECK(Tanh()(x).item() == Approx(std::tanh(-1.0)));
  CHECK(GELU()(x).item() == Approx(-std::erfc(std::sqrt(0.5)) / 2));
  CHECK(GELU(Gelu::tanh)(x).item() == Approx(-0.158808009));
}

TEST_CASE("Dropout zeroes its share of the elements, and scales the rest up") {
  const Numbers kept = Dropout(0.75)(Tensor::full({10'000}, 1)).to_vector();
  const auto zeros = std::count(kept.begin(), kept.end(), 0.0);
  CHECK(zeros == Approx(7500).margin(200));
  CHECK(zeros + std::count(kept.begin(), kept.end(), 4.0) == 10'000);
}

TEST_CASE("CausalSelfAttention is plain attention between its two projections") {
  CausalSelfAttention layer(6, 2);
  layer.to(DType::float64);
  const Tensor x = noise({2, 5, 6}, 1);
  const Tensor qkv = layer.qkv(x);
  const Tensor mixed = plain_attention(slice(qkv, 2, 0, 6), slice(qkv, 2, 6, 12),
                                       slice(qkv, 2, 12, 18), 2, 2, 1 / std::sqrt(3.0));
  CHECK(gap(layer(x), layer.output(mixed)) < 1e-12);
}

TEST_CASE("the image layers use their options") {
  const Tensor image({1, 1, 3, 3}, std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8, 9});
  Conv2d convolution(1, 1, 2, {.stride = 2, .padding = 1}, false);
  convolution.weight.assign(Tensor::full({1, 1, 2, 2}, 1));
  CHECK(convolution(image).to_vector() == Numbers{1, 5, 11, 28});
  CHECK(MaxPool2d(2, {.stride = 1})(image).to_vector() == Numbers{5, 6, 8, 9});
  CHECK(AvgPool2d(2, {.stride = 1})(image).to_vector() == Numbers{3, 4, 6, 7});
}

TEST_CASE("a stack of the sequence layers matches finite differences") {
  Sequential model;
  model.add<Linear>(3, 4);
  model.add<LayerNorm>(4);
  model.add<CausalSelfAttention>(4, 2, 0.2);
  model.add<GELU>();
  model.add<Dropout>(0.2);
  model.add<Tanh>();
  model.add<RMSNorm>(4, 0.1);
  CHECK(layer_slope_error(model, {2, 3, 3}) < slope_tolerance);
}

TEST_CASE("a stack of the image layers matches finite differences") {
  Sequential model;
  model.add<Conv2d>(1, 2, 3, Conv2d::Options{.padding = 1});
  model.add<MaxPool2d>(2);
  model.add<AvgPool2d>(2, AvgPool2d::Options{.stride = 1});
  model.add<Flatten>();
  CHECK(model(Tensor::zeros({2, 1, 6, 4})).shape() == Shape{2, 4});
  CHECK(layer_slope_error(model, {2, 1, 6, 4}) < slope_tolerance);
}

TEST_CASE("eval mode turns dropout off in every layer") {
  Sequential model;
  model.add<Dropout>(0.5);
  model.add<Sequential>().add<CausalSelfAttention>(4, 2, 0.5);
  const Tensor x = randn({2, 5, 4}, Random(1));
  model.eval();
  CHECK(gap(model(x), model(x)) == 0);
  model.train();
  CHECK(gap(model[0](x), model[0](x)) > 0);
  CHECK(gap(model[1](x), model[1](x)) > 0);
}

TEST_CASE("a layer refuses settings that cannot work") {
  CHECK_THROWS_WITH(Dropout(-0.1), contains("-0.1"));
  CHECK_THROWS_WITH(CausalSelfAttention(10, 3), contains("width of 10") && contains("3 heads"));
}

}  // namespace
}  // namespace lockstep::testing
