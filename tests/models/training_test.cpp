#include <cstdint>
#include <vector>

#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

TEST_CASE("a model's loss matches finite differences, with dropout") {
  const auto model = small_model(GENERATE(0, 2), 0.2);
  const Tensor ids = random_ids(1, 3, 11);
  std::vector<Parameter> parameters = model->parameters();
  std::erase_if(parameters, [](const Parameter& parameter) { return parameter.numel() > 66; });
  CHECK(slope_error(parameters, [&] { return model->loss(ids, ids); }) < slope_tolerance);
}

TEST_CASE("each of GPT-2's dropouts acts in training only") {
  const Tensor ids = random_ids(2, 5, 11);
  for (double GPT2Config::*field : {&GPT2Config::embedding_dropout, &GPT2Config::attention_dropout,
                                    &GPT2Config::residual_dropout}) {
    GPT2Config config = small_gpt2;
    config.*field = 0.5;
    const auto model = scrambled<GPT2>(config);
    const Tensor expected = (*small_model(0))(ids);
    CHECK(gap((*model)(ids), expected) > 0.01);
    model->eval();
    CHECK(gap((*model)(ids), expected) == 0);
  }
}

TEST_CASE("recomputing blocks, or the whole model, keeps the bits") {
  const auto model = small_model(GENERATE(0, 1, 2), 0.2);
  model->to(DType::float32);
  const auto gradients = [&] {
    manual_seed(1);
    model->loss(random_ids(3, 9, 11), random_ids(3, 9, 11, 1)).backward();
    return take_gradients(model->parameters());
  };
  const Numbers expected = gradients();
  model->recompute_blocks();
  CHECK(bits_of(gradients()) == bits_of(expected));
  model->set_recompute();
  CHECK(bits_of(gradients()) == bits_of(expected));
}

TEST_CASE("a parameter's gradient is the same when all others are frozen") {
  const auto model = small_model(GENERATE(0, 1));
  model->recompute_blocks(GENERATE(false, true));
  const Tensor ids = random_ids(2, 4, 11);
  const std::vector<Parameter> parameters = model->parameters();
  model->loss(ids, ids).backward();
  const Numbers expected = take_gradients(parameters);
  for (const Parameter& trained : parameters) {
    for (const Parameter& parameter : parameters) {
      parameter.freeze(!parameter.is(trained));
    }
    model->loss(ids, ids).backward();
  }
  CHECK(take_gradients(parameters) == expected);
}

TEST_CASE("a micro-batch in which nothing counts has a loss and gradients of 0") {
  const auto model = small_model(GENERATE(0, 1));
  const std::size_t samples = GENERATE(0, 2);
  const Tensor loss = model->loss(random_ids(samples, 3, 11),
                                  Tensor::full({samples, 3}, ignored_index, DType::int64));
  loss.backward();
  const Numbers gradients = take_gradients(model->parameters());
  CHECK(loss.item() == 0);
  CHECK(gradients == Numbers(gradients.size(), 0));
}

TEST_CASE("a model names ids and targets that it cannot read") {
  const auto model = small_model(GENERATE(0, 1));
  const Tensor ids = integers({1, 2}, {0, 1});
  CHECK_THROWS_WITH((*model)(integers({2}, {0, 1})), contains("[batch, time]") && contains("[2]"));
  CHECK_THROWS_WITH((*model)(random_ids(1, 41, 11)),
                    contains("41 tokens") && contains("40 positions"));
  CHECK_THROWS_WITH((*model)(integers({1, 1}, {11})), contains("token 11"));
  CHECK_THROWS_WITH(model->loss(ids, integers({1, 2}, {0, 12})), contains("loss: target 12"));
  CHECK_THROWS_WITH(model->loss(ids, integers({2, 1}, {0, 1})),
                    contains("[1, 2]") && contains("[2, 1]"));
}

}  // namespace
}  // namespace lockstep::testing
