#include "lockstep/nn/layers.hpp"

#include <cmath>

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
