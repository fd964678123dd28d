#include "lockstep/nn/experts.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "lockstep/nn/adapters.hpp"
#include "lockstep/nn/gradient_check.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace experts_test {

using namespace lockstep;
using namespace lockstep::testing;

TEST_CASE("a mixture gives each token its best experts, as a loop over the tokens does") {
  for (const bool normalize : {true, false}) {
    MixtureOfExperts layer({.width = 5,
                            .inner = 3,
                            .experts = 6,
                            .normalize = normalize,
                            .shared_inner = 4,
                            .init_deviation = 0.7});
    layer.to(DType::float64);
    std::map<std::string, Parameter> weights;
    for (const Named<Parameter>& entry : layer.named_parameters()) {
      weights[entry.name] = entry.value;
    }
    const auto mlp = [&](const std::string& name, const Tensor& token) {
      const Tensor gate = silu(linear(token, weights.at(name + ".gate_proj.weight")));
      return linear(gate * linear(token, weights.at(name + ".up_proj.weight")),
                    weights.at(name + ".down_proj.weight"));
    };
    const Parameter x(noise({4, 5}, 1));
    for (std::size_t row = 0; row < 4; ++row) {
      const Tensor token = slice(x, 0, row, row + 1);
      const Numbers shares = softmax(linear(token, weights.at("gate.weight"))).to_vector();
      std::vector<std::size_t> order{0, 1, 2, 3, 4, 5};
      std::ranges::sort(
          order, [&](std::size_t left, std::size_t right) { return shares[left] > shares[right]; });
      Tensor expected = mlp("shared_expert", token);
      for (const std::size_t expert : {order[0], order[1]}) {
        const double weight =
            shares[expert] / (normalize ? shares[order[0]] + shares[order[1]] : 1);
        expected = expected + mlp("experts." + std::to_string(expert), token) * weight;
      }
      CHECK(gap(slice(layer(x), 0, row, row + 1), expected) < 1e-12);
    }
    add_adapters(layer, {.rank = 2, .targets = {"experts"}});
    layer.freeze(false);
    std::vector<Parameter> all = layer.parameters();
    for (std::size_t index = 0; index < all.size(); ++index) {
      all[index].assign(noise(all[index].shape(), index));
    }
    all.push_back(x);
    CHECK_NOTHROW(check_gradients(all, [&] { return sum(layer(x) * noise({4, 5}, 2)); }));
  }
}

TEST_CASE("a tie goes to the lower expert, and scores that are NaN still choose distinct ones") {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  const detail::Routing routing(doubles({3, 4}, {1, 2, 2, 2, 0, 0, 0, 5, nan, nan, nan, nan}), 2,
                                true);
  CHECK(routing.chosen == std::vector<std::int32_t>{1, 2, 3, 0, 0, 1});
}

TEST_CASE("the balancing loss is top_k for an even load, and more for an uneven one") {
  const auto loss = [](const Numbers& scores) {
    return detail::balance_loss(detail::Routing(doubles({2, 2}, scores), 1, true).shares()).item();
  };
  CHECK(loss({std::log(3.0), 0, 0, std::log(3.0)}) == Approx(1));
  CHECK(loss({std::log(3.0), 0, std::log(3.0), 0}) == Approx(2 * 0.75));
}

TEST_CASE("an expert that gets no token has a gradient of zero") {
  MixtureOfExperts layer({.width = 3, .inner = 2, .experts = 4, .top_k = 1});
  sum(layer(Tensor::full({1, 3}, 1))).backward();
  std::size_t zeros = 0;
  for (const Named<Parameter>& entry : layer.named_parameters()) {
    zeros += entry.name.starts_with("experts") && sum(abs(entry.value.grad())).item() == 0 ? 1 : 0;
  }
  CHECK(zeros == 3UL * 3);
  CHECK_THROWS_WITH(MixtureOfExperts({.width = 3, .inner = 2, .top_k = 9}), contains("9 of 8"));
}

}  // namespace experts_test
