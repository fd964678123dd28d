#include <cstdint>
#include <vector>

#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// The loss times `weight`, after all its gradients.
Tensor gradients_and_loss(const LanguageModel& model, const Tensor& loss, double weight) {
  (loss * weight).backward();
  Numbers all = take_gradients(model.parameters());
  all.push_back(loss.item() * weight);
  return doubles({all.size()}, all);
}

TEST_CASE("packed rows give the loss and gradients of their documents read one by one") {
  const auto model = small_model(GENERATE(0, 1, 2));
  model->recompute_blocks(GENERATE(false, true));
  constexpr std::size_t time = 70;  // Longer than the models' 40 positions.
  const std::vector<std::vector<std::size_t>> rows{{1, 40, 29}, {33, 2, 1, 34}};
  const Tensor ids = random_ids(2, time, 11);
  const Tensor targets = random_ids(2, time, 11, 1);
  std::vector<std::int32_t> positions;
  Tensor expected = doubles({}, {0});
  double counted = 0;
  for (const std::vector<std::size_t>& lengths : rows) {
    for (const std::size_t length : lengths) {
      const std::size_t begin = positions.size();
      for (std::size_t place = 0; place < length; ++place) {
        positions.push_back(static_cast<std::int32_t>(place));
        if (place < length / 3) {
          targets.mutable_values<std::int32_t>()[begin + place] = ignored_index;
        }
      }
      const auto part = [&](const Tensor& all) {
        return slice(reshape(all, {1, 2 * time}), 1, begin, begin + length);
      };
      const std::size_t count = length - length / 3;
      const Tensor loss = cross_entropy((*model)(part(ids)), part(targets));
      expected = expected + gradients_and_loss(*model, loss, static_cast<double>(count));
      counted += static_cast<double>(count);
    }
  }
  const Tensor packed = model->loss(ids, targets, integers({2, time}, positions));
  CHECK(gap(gradients_and_loss(*model, packed, counted), expected) < 1e-9);
}

TEST_CASE("positions that no documents have are refused") {
  const auto model = small_model(0);
  const Tensor ids = integers({1, 3}, {0, 1, 2});
  const auto loss = [&](const Tensor& positions) { return model->loss(ids, ids, positions); };
  CHECK_THROWS_WITH(loss(integers({1, 3}, {1, 2, 3})), contains("token 0 of row 0"));
  CHECK_THROWS_WITH(loss(integers({1, 3}, {0, 1, 3})), contains("token 2 of row 0"));
  CHECK_THROWS_WITH(loss(integers({1, 3}, {0, 1, 40})), contains("position 40"));
  CHECK_THROWS_WITH(loss(integers({3}, {0, 1, 2})), contains("positions have [3]"));
}

TEST_CASE("a windowed layer sees its window and no more") {
  LlamaConfig config = small_gemma;
  config.layers = 1;
  const auto model = scrambled<Llama>(config);
  const auto last = [&](const std::vector<std::int32_t>& ids) {
    return slice((*model)(integers({1, 5}, ids)), 1, 4, 5);
  };
  CHECK(gap(last({1, 2, 3, 4, 5}), last({6, 7, 3, 4, 5})) < 1e-12);
  CHECK(gap(last({1, 2, 3, 4, 5}), last({1, 2, 8, 4, 5})) > 1e-4);
}

TEST_CASE("looking up the padding token gives its embedding no gradient") {
  LlamaConfig config = small_llama;
  const auto table_gradient = [&] {
    const auto model = scrambled<Llama>(config);
    model->loss(integers({1, 3}, {0, 1, 0}), integers({1, 3}, {2, 3, 4})).backward();
    return model->parameters().front().grad();
  };
  const Tensor plain = table_gradient();
  config.padding_token = 0;
  const Tensor padded = table_gradient();
  CHECK(gap(slice(plain, 0, 0, 1), slice(padded, 0, 0, 1)) > 1e-4);
  CHECK(slice(padded, 0, 0, 1).to_vector() == Numbers(6, 0));
  CHECK(gap(slice(padded, 0, 1, 11), slice(plain, 0, 1, 11)) == 0);
}

}  // namespace
}  // namespace lockstep::testing
