#include <memory>
#include <string>

#include "lockstep/nn/layers.hpp"

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// Scales by a buffer that each training call changes, as a running statistic would.
struct Drifting : Module {
  Linear& inner = add_module<Linear>("inner", 8, 8);
  Tensor& level = add_buffer("level", Tensor::full({}, 1));

  Tensor forward(const Tensor& x) override {
    Tensor out = tanh(dropout(inner(x), 0.25, training()) * level.copy());
    level.mutable_values<float>()[0] += training() ? 0.5F : 0;
    return out;
  }
};

struct Twice : Module {
  Parameter& first = add_parameter("weight", Parameter({1}, Init::constant(0)));
  Parameter& second = add_parameter("weight", first);
};

TEST_CASE("parameters and buffers are named by their paths, a tied one once") {
  Sequential model;
  Drifting& first = model.add<Drifting>();
  model.add<Linear>(8, 8, false).weight = first.inner.weight;
  model.add<RMSNorm>(8);
  std::vector<std::string> names;
  for (const Named<Parameter>& entry : model.named_parameters()) {
    names.push_back(entry.name);
  }
  CHECK(names == std::vector<std::string>{"0.inner.weight", "0.inner.bias", "2.weight"});
  CHECK(model.named_buffers().at(0).name == "0.level");
  CHECK_THROWS_WITH(Twice(), contains("already has a member named weight"));
}

TEST_CASE("the gradients of a tied weight's uses add up") {
  Sequential model;
  Linear& first = model.add<Linear>(1, 1, false);
  model.add<Linear>(1, 1, false).weight = first.weight;
  first.weight.assign(doubles({1, 1}, {3}));
  model(Tensor::full({1}, 5)).backward();  // 5 w^2
  CHECK(first.weight.grad().item() == 30);
  model.zero_grad();
  CHECK_FALSE(first.weight.grad().defined());
}

TEST_CASE("a frozen layer gets no gradient, but passes one to the layer before it") {
  Sequential model;
  Linear& first = model.add<Linear>(1, 1, false);
  Linear& second = model.add<Linear>(1, 1, false);
  second.weight.assign(doubles({1, 1}, {3}));
  second.weight.freeze();
  model(Tensor::full({1}, 5)).backward();
  CHECK(first.weight.grad().item() == 15);
  CHECK_FALSE(second.weight.grad().defined());
  CHECK(model.parameters().size() == 2);
}

TEST_CASE("a module called under NoGrad keeps no history, even if it recomputes") {
  Linear layer(2, 2);
  layer.set_recompute(GENERATE(false, true));
  const Tensor x = Tensor::zeros({2});
  {
    const NoGrad no_grad;
    CHECK_FALSE(layer(x).requires_grad());
  }
  CHECK(layer(x).requires_grad());
}

TEST_CASE("a layer takes no memory until it is used, and its values follow the seed") {
  const std::size_t before = memory_usage().live.total();
  manual_seed(7);
  Linear layer(30, 20);
  const Linear next(30, 20);
  layer.to(DType::float64);
  CHECK(memory_usage().live.total() == before);
  manual_seed(7);
  CHECK(gap(layer.weight, Linear(30, 20).weight) < 1e-7);
  CHECK(memory_usage().live.total() == before + 4800);
  CHECK(gap(layer.weight, next.weight) > 0.1);
}

TEST_CASE("converting a module keeps the values that were set") {
  Drifting layer;
  layer.inner.bias.assign(Tensor::full({8}, 0.25));
  layer.to(DType::float64);
  CHECK(layer.inner.bias.values<double>()[7] == 0.25);
  CHECK(layer.level.values<double>()[0] == 1);
  CHECK_THROWS_WITH(layer.to(DType::bfloat16), contains("not bfloat16"));
  CHECK_THROWS_WITH(layer.inner.bias.assign(noise({2}, 0)), contains("[2]") && contains("[8]"));
}

TEST_CASE("recomputation keeps the bits, with dropout, tied weights, nesting and buffers") {
  const auto run = [](unsigned recomputed) {
    manual_seed(4);
    Sequential model;
    Drifting& first = model.add<Drifting>();
    Sequential& group = model.add<Sequential>();
    const auto repeated = std::make_shared<Drifting>();
    repeated->inner.weight = first.inner.weight;
    group.add(repeated);
    group.add(repeated);
    model.set_recompute((recomputed & 1U) != 0);
    first.set_recompute((recomputed & 2U) != 0);
    group.set_recompute((recomputed & 4U) != 0);
    repeated->set_recompute((recomputed & 8U) != 0);
    for (std::uint64_t pass = 0; pass < 2; ++pass) {
      model.train();
      const Tensor loss = sum(model(randn({3, 8}, Random(pass))));
      model.eval();  // The replay must not notice.
      loss.backward();
    }
    Numbers results = take_gradients(model.parameters());
    results.push_back(first.level.item());
    results.push_back(repeated->level.item());
    return results;
  };
  const Numbers expected = run(0);
  CHECK(expected.back() == 3);
  for (unsigned recomputed = 1; recomputed < 16; ++recomputed) {
    CAPTURE(recomputed);
    CHECK(bits_of(run(recomputed)) == bits_of(expected));
  }
}

TEST_CASE("recomputation lowers the peak to the blocks' inputs and one block's activations") {
  Sequential model;
  for (int block = 0; block < 8; ++block) {
    Sequential& layers = model.add<Sequential>();
    for (int layer = 0; layer < 8; ++layer) {
      layers.add<Tanh>();
    }
  }
  const Parameter input(Tensor::full({1000}, 1));
  const auto tensors_held = [&] {
    return activation_peak([&] { sum(model(input)).backward(); }) / 4000;
  };
  CHECK(tensors_held() == 64 + 1);  // Every layer's output, and one gradient.
  for (Module& block : model) {
    block.set_recompute();
  }
  CHECK(tensors_held() == 8 + 8 + 1);  // The blocks' outputs, one block's layers', and a gradient.
}

}  // namespace
}  // namespace lockstep::testing
