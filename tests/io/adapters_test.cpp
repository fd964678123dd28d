#include "lockstep/io/adapters.hpp"

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/pretrained.hpp"
#include "lockstep/optim/sgd.hpp"
#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing::adapters {
namespace {

/// Gives every adapter random values, and returns them.
std::vector<Parameter> scramble_adapters(const Module& model) {
  std::vector<Parameter> trained;
  for (const Parameter& parameter : model.parameters()) {
    if (!parameter.frozen()) {
      trained.push_back(parameter);
      parameter.assign(noise(parameter.shape(), 100 + trained.size()) * 0.3);
    }
  }
  return trained;
}

TEST_CASE("an adapter adds alpha over rank times B A x to its layer") {
  Linear layer(2, 2, false);
  layer.to(DType::float64);
  layer.weight.assign(doubles({2, 2}, {1, 2, 3, 4}));
  add_adapters(layer, {.rank = 1, .alpha = 3});
  const Tensor x = doubles({1, 2}, {1, 10});
  CHECK(layer(x).to_vector() == Numbers{21, 43});
  layer.parameters().at(1).assign(doubles({1, 2}, {2, 1}));
  layer.parameters().at(2).assign(doubles({2, 1}, {1, -2}));
  CHECK(layer(x).to_vector() == Numbers{21 + 3 * 12, 43 - 6 * 12});
  CHECK(layer.weight.frozen());
}

TEST_CASE("adapters get the gradients of central differences, through every fused op") {
  const int kind = GENERATE(0, 1);
  const std::unique_ptr<LanguageModel> model = small_model(kind);
  add_adapters(*model, {.rank = 1, .targets = {"0.mlp", "1.*attn.*_proj", "lm_head"}});
  model->recompute_blocks(kind == 1);
  const Tensor ids = random_ids(1, 3, 11);
  const Tensor targets = random_ids(1, 3, 11, 1);
  CHECK(slope_error(scramble_adapters(*model), [&] { return model->loss(ids, targets); }) <
        slope_tolerance);
}

TEST_CASE("a head's adapter has the same gradients in one block of tokens or many") {
  Linear head(3, 19, false);
  head.to(DType::float64);
  add_adapters(head, {.rank = 2});
  std::vector<Parameter> trained = scramble_adapters(head);
  const Parameter x = trained.emplace_back(noise({5, 3}, 1));
  const Tensor targets = integers({5}, {0, 18, 4, 4, 17});
  CHECK(slope_error(trained, [&] { return detail::head_loss(x, head.operands(), targets, 2); }) <
        slope_tolerance);
}

TEST_CASE("an adapter's folder loads as its base with that adapter") {
  const TempFolder folder;
  const std::unique_ptr<LanguageModel> model = small_model(GENERATE(0, 1));
  save_pretrained(folder / "base", *model);
  add_adapters(*model, {.rank = 3, .alpha = 2.5, .targets = {"1.mlp"}, .rank_stabilized = true});
  scramble_adapters(*model);
  save_pretrained(folder / "adapter", *model, folder / "base");
  const Tensor ids = random_ids(2, 5, 11);
  CHECK(gap((*load_pretrained(folder / "adapter", DType::float64))(ids), (*model)(ids)) == 0);
  CHECK(gap((*load_pretrained(folder / "base", DType::float64))(ids), (*model)(ids)) > 0.01);

  CHECK_THROWS_WITH(save_pretrained(folder / "base", *model, folder / "base"),
                    contains("would be lost"));
  model->parameters().front().freeze(false);
  CHECK_THROWS_WITH(save_adapter(folder / "adapter", *model), contains("save_weights"));
}

TEST_CASE("each option of PEFT's that is lacking is refused by name") {
  const TempFolder folder;
  for (const auto& [key, value] :
       std::vector<std::pair<std::string, std::string>>{{"use_dora", "true"},
                                                        {"bias", R"("all")"},
                                                        {"modules_to_save", R"(["lm_head"])"},
                                                        {"rank_pattern", R"({"q_proj": 2})"},
                                                        {"init_lora_weights", R"("pissa")"},
                                                        {"some_later_option", "1"},
                                                        {"r", "0"}}) {
    folder.write("adapter_config.json",
                 detail::concat(R"({"peft_type": "LORA", ")", key, "\": ", value, "}"));
    CHECK_THROWS_WITH(read_adapter_config(folder.path()), contains(": " + key + " is "));
  }
}

TEST_CASE("a checkpoint holds only adapters, and refuses a base that differs in one value") {
  const TempFolder folder;
  const auto adapted = [](double last, double alpha) {
    auto layer = std::make_unique<Linear>(2, 2, false);
    layer->weight.assign(doubles({2, 2}, {1, 2, 3, last}));
    add_adapters(*layer, {.rank = 1, .alpha = alpha});
    return layer;
  };
  const std::unique_ptr<Linear> saved = adapted(4, 2);
  SGD optimizer(*saved, {.lr = 0.1});
  const std::string manifest =
      file_bytes(save_checkpoint(folder.path(), *saved, optimizer) / "manifest.json");
  CHECK_THAT(manifest, contains("parameter/lora_A.weight") && !contains("parameter/weight"));
  const auto load = [&](const std::unique_ptr<Linear>& layer) {
    SGD other(*layer, {.lr = 0.1});
    load_checkpoint(folder.path(), *layer, other);
    return layer->parameters().at(1).to_vector();
  };
  CHECK(load(adapted(4, 2)) == saved->parameters().at(1).to_vector());
  CHECK_THROWS_WITH(load(adapted(4.000001, 2)), contains("another model: it has base"));
  CHECK_THROWS_WITH(load(adapted(4, 3)), contains("scale 3"));
}

TEST_CASE("adapters are refused on a split model, twice, or on no layer") {
  const std::unique_ptr<LanguageModel> model = small_model(1);
  CHECK_THROWS_AS(add_adapters(*model, {.targets = {"norm"}}), UnmatchedGlob);
  CHECK_THROWS_WITH(add_adapters(*model, {.rank = 0}), contains("rank"));
  add_adapters(*model);
  CHECK_THROWS_WITH(add_adapters(*model), contains("already"));

  Linear sliced(2, 2);
  sliced.weight = detail::slice_parameter(sliced.weight, 0, 0, 2);
  CHECK_THROWS_WITH(add_adapters(sliced), contains("tensor parallelism"));
}

}  // namespace
}  // namespace lockstep::testing::adapters
