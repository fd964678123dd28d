#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/adapters.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/byte_tokenizer.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/nn/glob.hpp"
#include "lockstep/nn/quantize.hpp"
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
  add_adapters(*model, {.rank = 1,
                        .targets = {"0.mlp", "1.*attn.*_proj", "lm_head"},
                        .dropout = GENERATE(0.0, 0.3)});
  model->recompute_blocks(kind == 1);
  const Tensor ids = random_ids(1, 3, 11);
  const Tensor targets = random_ids(1, 3, 11, 1);
  CHECK(slope_error(scramble_adapters(*model), [&] { return model->loss(ids, targets); }) <
        slope_tolerance);
}

TEST_CASE("a head's adapter has the same gradients in one block of tokens or many") {
  Linear head(3, 19, false);
  head.to(DType::float64);
  add_adapters(head, {.rank = 2, .dropout = GENERATE(0.0, 0.3)});
  std::vector<Parameter> trained = scramble_adapters(head);
  const Parameter x = trained.emplace_back(noise({5, 3}, 1));
  const Tensor targets = integers({5}, {0, 18, 4, 4, 17});
  CHECK(slope_error(trained, [&] { return detail::head_loss(x, head.operands(), targets, 2); }) <
        slope_tolerance);
  manual_seed(3);
  const double in_blocks = detail::head_loss(x, head.operands(), targets, 2).item();
  manual_seed(3);
  CHECK(in_blocks == Approx(cross_entropy(head(x), targets).item()).epsilon(1e-12));
}

TEST_CASE("an adapter's dropout masks its own input, in training mode only") {
  Linear layer(6, 4, false);
  layer.to(DType::float64);
  add_adapters(layer, {.rank = 2, .alpha = 6, .dropout = 0.5});
  const std::vector<Parameter> factors = scramble_adapters(layer);
  const Tensor x = noise({5, 6}, 1);
  const auto gap_at = [&](double probability) {
    manual_seed(2);
    const Tensor narrow = linear(dropout(x, probability), factors[0]);
    manual_seed(2);
    return gap(layer(x), linear(x, layer.weight) + linear(narrow, factors[1]) * 3);
  };
  CHECK((gap_at(0.5) < 1e-12 && gap_at(0) > 0.01));
  set_adapter_dropout(layer, 0.25);
  CHECK(gap_at(0.25) < 1e-12);
  layer.eval();
  CHECK(gap_at(0) < 1e-12);
  CHECK_THROWS_WITH(set_adapter_dropout(layer, 2), contains("probability"));
}

TEST_CASE("an adapter's folder loads as its base with that adapter") {
  const TempFolder folder;
  const std::unique_ptr<LanguageModel> model = small_model(GENERATE(0, 1));
  save_pretrained(folder / "base", *model);
  add_adapters(
      *model,
      {.rank = 3, .alpha = 2.5, .targets = {"1.mlp"}, .rank_stabilized = true, .dropout = 0.5});
  scramble_adapters(*model);
  save_pretrained(folder / "adapter", *model, folder / "base");
  const Tensor ids = random_ids(2, 5, 11);
  const auto logits = [&](LanguageModel& of) {
    manual_seed(1);
    return of(ids);
  };
  const Tensor expected = logits(*model);
  CHECK(gap(logits(*load_pretrained(folder / "adapter", DType::float64)), expected) == 0);
  CHECK(gap(logits(*load_pretrained(folder / "base", DType::float64)), expected) > 0.01);

  CHECK_THROWS_WITH(save_pretrained(folder / "base", *model, folder / "base"),
                    contains("would be lost"));
  model->parameters().front().freeze(false);
  CHECK_THROWS_WITH(save_adapter(folder / "adapter", *model), contains("save_weights"));
}

std::unique_ptr<LanguageModel> with_rows(int kind, bool tied) {
  GPT2Config gpt2 = small_gpt2;
  LlamaConfig llama = small_llama;
  gpt2.tied_head = llama.tied_head = tied;
  if (kind == 0) {
    return scrambled<GPT2>(gpt2);
  }
  return scrambled<Llama>(llama);
}

TEST_CASE(
    "trained rows take the place of the embedding's and the head's, and get their gradients") {
  const int kind = GENERATE(0, 1);
  const bool tied = GENERATE(false, true);
  const std::unique_ptr<LanguageModel> model = with_rows(kind, tied);
  const Tensor ids = integers({2, 3}, {7, 1, 2, 7, 0, 10});
  const Tensor targets = integers({2, 3}, {2, 7, 4, -100, -100, 7});
  const Tensor before = (*model)(ids);
  add_adapters(*model, {.rank = 1, .targets = {"1.mlp"}, .tokens = {7, 2}});
  CHECK(gap((*model)(ids), before) < 1e-12);

  // The reference has the same values in its own tables.
  const std::unique_ptr<LanguageModel> edited = with_rows(kind, tied);
  std::vector<Parameter> rows;
  for (const detail::TokenRows& trained : detail::adapter_setup(*model)->rows) {
    rows.push_back(trained.values);
    trained.values.assign(noise({2, 6}, 50 + rows.size()));
    for (const auto& [name, table] : edited->named_parameters()) {
      if (name == trained.table.name()) {
        const Numbers values = trained.values.to_vector();
        std::copy_n(values.begin(), 6, table.mutable_values<double>().subspan(42).begin());
        std::copy_n(values.begin() + 6, 6, table.mutable_values<double>().subspan(12).begin());
      }
    }
  }
  CHECK(rows.size() == (tied ? 1U : 2U));
  CHECK(gap((*model)(ids), (*edited)(ids)) < 1e-12);
  CHECK(model->loss(ids, targets).item() ==
        Approx(edited->loss(ids, targets).item()).epsilon(1e-12));
  const std::vector<Parameter> all = scramble_adapters(*model);
  CHECK(slope_error(all, [&] { return model->loss(ids, targets); }) < slope_tolerance);
  CHECK(slope_error(rows, [&] { return cross_entropy((*model)(ids), targets); }) < slope_tolerance);

  const TempFolder folder;
  save_pretrained(folder / "base", *with_rows(kind, tied));
  save_pretrained(folder / "adapter", *model, folder / "base");
  CHECK(gap((*load_pretrained(folder / "adapter", DType::float64))(ids), (*model)(ids)) == 0);
}

TEST_CASE("trained rows give the same loss and gradients in one block of tokens or many") {
  Linear head(3, 19, false);
  head.to(DType::float64);
  head.freeze();
  const detail::TokenRows rows{{18, 4}, Parameter(noise({2, 3}, 2)), head.weight};
  const Parameter x(noise({5, 3}, 1));
  const Tensor targets = integers({5}, {0, 18, 4, 4, 17});
  const auto loss = [&](std::size_t block) {
    return detail::head_loss(x, head.operands(), targets, block, rows);
  };
  CHECK(loss(2).item() == Approx(loss(5).item()).epsilon(1e-12));
  CHECK(slope_error({x, rows.values}, [&] { return loss(2); }) < slope_tolerance);
}

TEST_CASE("rows that cannot be trained are refused") {
  const auto add = [](const AdapterOptions& options) { add_adapters(*small_model(1), options); };
  CHECK_THROWS_WITH(add({.tokens = {11}}), contains("vocabulary is 11"));
  CHECK_THROWS_WITH(add({.tokens = {3, 3}}), contains("twice"));
  CHECK_THROWS_WITH(add({.targets = {"lm_head"}, .tokens = {3}}), contains("both"));
  Linear layer(2, 2);
  CHECK_THROWS_WITH(add_adapters(layer, {.tokens = {1}}), contains("LanguageModel"));
}

TEST_CASE("load_pretrained holds an adapter's base as it was held in training") {
  const TempFolder folder;
  save_pretrained(folder / "base", *small_model(1));
  const std::unique_ptr<LanguageModel> model = load_pretrained(folder / "base");
  add_adapters(*model, {.rank = 1, .tokens = {4}});
  quantize_frozen(*model, GENERATE(BaseType::bf16, BaseType::q4));
  scramble_adapters(*model);
  save_adapter(folder / "adapter", *model, folder / "base");
  const Tensor ids = random_ids(2, 5, 11);
  CHECK(gap((*load_pretrained(folder / "adapter"))(ids), (*model)(ids)) == 0);
}

TEST_CASE("an adapter's folder is refused if it would leave out what was learned") {
  const TempFolder folder;
  Sequential model;
  add_adapters(model.add<Linear>(2, 2), {.rank = 1});
  Linear& second = model.add<Linear>(2, 2);
  CHECK_THROWS_WITH(save_adapter(folder.path(), model), contains("no place for 1.weight"));
  add_adapters(second, {.rank = 1, .alpha = 7});
  CHECK_THROWS_WITH(save_adapter(folder.path(), model), contains("added apart"));
}

TEST_CASE("the copy of a layer's weight that PEFT saves must be the base's") {
  struct Saved : Module {
    explicit Saved(double last) {
      add_parameter("base_model.model.0.base_layer.weight", Parameter(doubles({1, 2}, {1, last})));
      add_parameter("base_model.model.0.lora_A.weight", Parameter(doubles({1, 2}, {1, 1})));
      add_parameter("base_model.model.0.lora_B.weight", Parameter(doubles({1, 1}, {10})));
    }
  };
  const TempFolder folder;
  folder.write("adapter_config.json", R"({"peft_type": "LORA", "r": 1, "lora_alpha": 1})");
  const auto output = [&](double last) {
    save_weights(folder / "adapter_model.safetensors", Saved(last));
    Sequential model;
    model.add<Linear>(2, 1, false).weight.assign(doubles({1, 2}, {1, 2}));
    load_adapter(folder.path(), model);
    return model(Tensor::full({1, 2}, 1)).item();
  };
  CHECK(output(2) == 3 + 20);
  CHECK_THROWS_WITH(output(2.5), contains("base_layer.weight, which differs"));
}

TEST_CASE("an adapter refuses a base with more layers, and takes its base's generation settings") {
  const TempFolder folder;
  const std::unique_ptr<LanguageModel> model = small_model(1);
  save_pretrained(folder / "base", *model);
  add_adapters(*model, {.rank = 1, .targets = {"q_proj,v_proj"}});
  save_adapter(folder / "adapter", *model, folder / "base");

  LlamaConfig config = small_llama;
  config.layers = 3;
  Llama deeper(config);
  CHECK_THROWS_WITH(load_adapter(folder / "adapter", deeper),
                    contains("no adapter for model.layers.2.self_attn.q_proj"));

  const std::string settings = R"({"eos_token_id": [1, 2]})";
  folder.write("base/generation_config.json", settings);
  save_adapter(folder / "again", *model, folder / "adapter");
  CHECK(file_bytes(folder / "again/generation_config.json") == settings);
  save_byte_tokenizer(folder / "adapter");
  const Tokenizer tokenizer(folder / "adapter", {.base = folder / "base"});
  CHECK(tokenizer.end_tokens() == std::vector<std::int32_t>{1, 2});
}

TEST_CASE("each option of PEFT's that is lacking is refused by name") {
  const TempFolder folder;
  for (const auto& [key, value] : std::vector<std::pair<std::string, std::string>>{
           {"use_dora", "true"},
           {"bias", R"("all")"},
           {"modules_to_save", R"(["lm_head"])"},
           {"rank_pattern", R"({"q_proj": 2})"},
           {"init_lora_weights", R"("pissa")"},
           {"trainable_token_indices", "[-1]"},
           {"trainable_token_indices", R"({"wpe": [1]})"},
           {"some_later_option", "1"},
           {"lora_dropout", "1.5"},
           {"r", "0"}}) {
    folder.write("adapter_config.json",
                 detail::concat(R"({"peft_type": "LORA", ")", key, "\": ", value, "}"));
    CHECK_THROWS_WITH(detail::read_adapter_config(folder.path()), contains(": " + key + " is "));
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

  // Weights that are loaded after the adapters were added are the base from then on.
  save_weights(folder / "whole", *adapted(5, 2));
  const std::unique_ptr<Linear> reloaded = adapted(4, 2);
  load_weights(folder / "whole", *reloaded);
  CHECK_THROWS_WITH(load(reloaded), contains("another model: it has base"));

  const auto held_as = [&](BaseType type, double last) {
    std::unique_ptr<Linear> layer = adapted(last, 2);
    quantize_frozen(*layer, type);
    return layer;
  };
  CHECK_NOTHROW(load(held_as(BaseType::bf16, 4)));  // It holds these values exactly.
  CHECK_THROWS_WITH(load(held_as(BaseType::bf16, 4.001)), contains(" in bf16"));
  CHECK_THROWS_WITH(load(held_as(BaseType::q8, 4)), contains(" in q8"));
}

TEST_CASE("under q4, embeddings and the head are held in q8") {
  for (const bool tied : {true, false}) {
    LlamaConfig config = small_llama;
    config.tied_head = tied;
    Llama model(config);
    model.freeze();
    quantize_frozen(model, BaseType::q4);
    add_adapters(model, {.rank = 1});
    for (const auto& [name, parameter] : model.named_parameters()) {
      const bool is_table = name == "model.embed_tokens.weight" || name == "lm_head.weight";
      const BaseType others = name.ends_with("proj.weight") ? BaseType::q4 : BaseType::f32;
      CHECK(detail::packing_of(parameter).type == (is_table ? BaseType::q8 : others));
    }
  }
}

TEST_CASE("adapters are refused on a split model, twice, or on no layer") {
  const std::unique_ptr<LanguageModel> model = small_model(1);
  CHECK_THROWS_AS(add_adapters(*model, {.targets = {"norm"}}), detail::UnmatchedGlob);
  CHECK_THROWS_WITH(add_adapters(*model, {.rank = 0}), contains("rank"));
  CHECK_THROWS_WITH(add_adapters(*model, {.targets = {"q_porj"}}), contains("q_proj, k_proj"));
  add_adapters(*model, {.targets = {"all-linear"}});
  CHECK(detail::adapted_layers(*model).size() == 14);
  CHECK_THROWS_WITH(add_adapters(*model), contains("already"));

  Linear sliced(2, 2);
  LinearSlices{sliced}.split_by_column(TensorParallel(2));
  CHECK_THROWS_WITH(add_adapters(sliced), contains("tensor parallelism"));
}

}  // namespace
}  // namespace lockstep::testing::adapters
