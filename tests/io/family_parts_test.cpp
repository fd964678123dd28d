// tests/pytorch compares these families with transformers.

#include <array>
#include <string>
#include <vector>

#include "io/odd_families.hpp"
#include "lockstep/io/hugging_face/pretrained_classifier.hpp"
#include "lockstep/models/sampling.hpp"
#include "lockstep/nn/gradient_check.hpp"
#include "lockstep/train/open_model.hpp"
#include "models/small_models.hpp"

namespace family_parts_test {

using namespace lockstep;
using namespace lockstep::testing;

using Ids = std::vector<std::int32_t>;

Tensor row(const Ids& values) {
  return integers({1, values.size()}, values);
}

Ids counting(std::int32_t first, std::int32_t count) {
  Ids ids;
  for (std::int32_t index = 0; index < count; ++index) {
    ids.push_back((first + 7 * index) % 19);
  }
  return ids;
}

TEST_CASE("packed documents with shared prefixes give each family the gradients of separate ones") {
  // The first is longer than a span of the delta rule, and the next two leave it at 14 and at 2.
  const std::array<std::pair<std::size_t, Ids>, 4> branches{
      {{0, counting(1, 17)}, {14, counting(2, 3)}, {2, counting(3, 4)}, {0, counting(4, 5)}}};
  for (const ModelConfig& config : families_with_parts()) {
    CAPTURE(sizes_of(config).family);
    const auto model = make_model(config, DType::float64);
    Ids ids;
    Ids positions;
    Ids targets;
    Ids document;
    Tensor apart = Tensor::zeros({}, DType::float64);
    for (const auto& [shared, own] : branches) {
      document.resize(shared);
      Ids own_targets(shared, ignored_index);
      for (const std::int32_t id : own) {
        positions.push_back(static_cast<std::int32_t>(document.size()));
        ids.push_back(document.emplace_back(id));
        targets.push_back(own_targets.emplace_back(id % 3 == 0 ? ignored_index : id / 2));
      }
      apart = apart + sum(model->log_probs(row(document), row(own_targets)));
    }
    apart.backward();
    std::vector<Parameter> trained = model->parameters();
    std::erase_if(trained, [](const Parameter& one) { return one.frozen(); });
    const Numbers expected = take_gradients(trained);
    const auto packed = [&] {
      return sum(model->log_probs(row(ids), row(targets), row(positions)));
    };
    CHECK(packed().item() == Approx(apart.item()).epsilon(1e-12));
    packed().backward();
    CHECK(gap(doubles({expected.size()}, take_gradients(trained)),
              doubles({expected.size()}, expected)) < 1e-9);
    std::erase_if(trained, [](const Parameter& one) { return one.numel() > 20; });
    CHECK_NOTHROW(check_gradients(trained, packed));
  }
}

TEST_CASE("each family's cache gives the bits of a whole pass, also after it is cut back") {
  const Tensor ids = random_ids(2, 9, 19);
  for (const ModelConfig& config : families_with_parts()) {
    CAPTURE(sizes_of(config).family);
    const auto model = make_model(config);
    const NoGrad no_grad;
    const Tensor whole = (*model)(ids);
    KeyValueCache cache;
    for (const auto& [begin, end] : {std::pair{0U, 4U}, {4U, 5U}, {5U, 9U}, {2U, 3U}, {3U, 6U}}) {
      cache.truncate(begin);
      const Tensor logits = model->next_logits(slice(ids, 1, begin, end), cache);
      CHECK(gap(logits, reshape(slice(whole, 1, end - 1, end), {2, 19})) == 0);
    }
  }
}

TEST_CASE("prompts that start alike get each family's own answers in a batch") {
  std::vector<Ids> prompts(4, counting(1, 40));
  prompts[1].push_back(5);
  prompts[2].resize(33);
  prompts[3][20] = 0;
  for (const ModelConfig& config : families_with_parts()) {
    CAPTURE(sizes_of(config).family);
    const auto model = make_model(config);
    const SamplingOptions options{.tokens = 5, .temperature = 0};
    const std::vector<Ids> answers = generate_batch(*model, prompts, options, {.sequences = 2});
    for (std::size_t index = 0; index < prompts.size(); ++index) {
      CHECK(answers[index] == generate(*model, prompts[index], options));
    }
  }
}

TEST_CASE("generation keeps one recurrent state, and not one for each token") {
  const auto model = make_model(odd_config(
      "qwen3_5_text", R"("head_dim": 8, "linear_num_key_heads": 1, "linear_num_value_heads": 1)"));
  constexpr std::size_t state_bytes = sizeof(float) * 3 * 128 * 128;
  const auto peak = [&](std::size_t tokens) {
    PromptCache cache;
    reset_peak_memory();
    generate(*model, counting(1, 4), {.tokens = tokens, .temperature = 0, .cache = &cache});
    return memory_usage().peak;
  };
  CHECK(peak(40) < peak(2) + 5 * state_bytes);
}

TEST_CASE("a wrapped model keeps its other tensors when saved, and can be a classifier") {
  const TempFolder folder;
  const ModelConfig config = odd_config(
      "qwen3_5", R"("text_config": {"vocab_size": 19, "hidden_size": 8, "intermediate_size": 4,
      "num_hidden_layers": 1, "linear_num_key_heads": 1, "linear_num_value_heads": 1})");
  const auto first = make_model(config);
  detail::ModuleAccess::add_parameter(*first, "model.visual.patch",
                                      Parameter(noise({3}, 1).copy(DType::float32)));
  save_pretrained(folder / "base", *first);
  save_pretrained(folder / "again", *load_pretrained(folder / "base"));
  CHECK((file_bytes(folder / "again" / "model.safetensors").size() ==
         file_bytes(folder / "base" / "model.safetensors").size()));
  CHECK(detail::SafetensorsReader(folder / "again").find("model.visual.patch") != nullptr);
  save_pretrained(folder / "labels", *make_classifier(read_config(folder / "base"), {"a", "b"}));
  CHECK(open_model(folder / "labels").build_classifier({})->labels().size() == 2);
}

TEST_CASE("a capped head's loss is that of its logits, over many rows") {
  const auto model = make_model(families_with_parts()[4], DType::float64);
  const Tensor ids = random_ids(2, 20, 19);
  const std::vector<Parameter> table{model->parameters().front()};
  CHECK(max(abs((*model)(ids))).item() < 2);
  cross_entropy((*model)(ids), ids).backward();
  const Numbers expected = take_gradients(table);
  model->loss(ids, ids).backward();
  CHECK(gap(doubles({expected.size()}, take_gradients(table)),
            doubles({expected.size()}, expected)) < 1e-12);
  CHECK_THROWS_WITH(model->split(TensorParallel(2)), contains("soft-capped"));
}

TEST_CASE("a field of these families that cannot be honoured is refused by name") {
  for (const auto& [type, fields, cause] : std::vector<std::array<std::string, 3>>{
           {"granite", R"("logits_scaling": 0)", "logits_scaling"},
           {"granitemoe", R"("num_experts_per_tok": 9)", "only 8 experts"},
           {"qwen3_moe", R"("num_experts": 5000)", "num_experts"},
           {"qwen3_moe", R"("mlp_only_layers": "all")", "mlp_only_layers"},
           {"mistral", R"("layer_types": [])", "layer_types"},
           {"smollm3", R"("no_rope_layers": [1, 0])", "the 3 layers"},
           {"phi3", R"("head_dim": 4, "rope_scaling": {"type": "longrope"})", "short_factor"},
           {"phi3", R"("head_dim": 4, "partial_rotary_factor": 0.75)", "partial_rotary_factor"},
           {"lfm2", R"("layer_types": ["conv", "mamba", "conv"])", "layer_types"},
           {"qwen3_5_text", R"("head_dim": 8, "linear_num_value_heads": 17)", "linear_num_value"},
           {"gemma4_text", R"("num_kv_shared_layers": 1)", "num_kv_shared_layers"},
           {"gemma4_text", R"("per_layer_config": {"1": {"hidden_size": 4}})", "1.hidden_size"},
           {"mistral3", R"("text_config": {"model_type": "llama"})", "text_config.model_type"},
           {"qwen3_5", R"("text_config": {"hidden_act": "relu"})", "text_config.hidden_act"},
           {"gemma4_text", R"("per_layer_config": {"1": {"head_dim": 12, "sliding_window": 2}})",
            "sliding_window"},
           {"gemma4", "", "text_config"}}) {
    CHECK_THROWS_WITH(odd_config(type, fields), contains("config.json") && contains(cause));
  }
}

TEST_CASE("adapters on experts are saved as stacks, and load again") {
  const TempFolder folder;
  save_pretrained(folder / "base", *make_model(families_with_parts()[2]));
  const auto model = load_pretrained(folder / "base");
  CHECK_THROWS_WITH(add_adapters(*model, {.targets = {"up_proj"}}), contains("all together"));
  CHECK_THROWS_WITH(add_adapters(*model, {.targets = {"experts"}, .dropout = 0.1}),
                    contains("no dropout"));
  add_adapters(*model, {.rank = 3, .targets = {"experts", "q_proj"}});
  std::uint64_t seed = 0;
  for (const Parameter& parameter : model->parameters()) {
    if (!parameter.frozen()) {
      parameter.assign(noise(parameter.shape(), ++seed));
    }
  }
  save_adapter(folder / "tuned", *model, folder / "base");
  const detail::SafetensorsReader saved(folder / "tuned" / "adapter_model.safetensors");
  CHECK(
      saved.at("base_model.model.model.layers.0.block_sparse_moe.experts.base_layer.lora_B.weight")
          .shape == Shape{2UL * 7, 3UL * 5});
  const Tensor ids = random_ids(1, 9, 19);
  CHECK(gap((*load_pretrained(folder / "tuned"))(ids), (*model)(ids)) == 0);
}

}  // namespace family_parts_test
