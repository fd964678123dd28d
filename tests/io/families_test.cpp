#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "io/odd_families.hpp"
#include "lockstep/models/footprint.hpp"
#include "lockstep/plan/plan.hpp"
#include "models/small_models.hpp"

namespace families_test {

using namespace lockstep;
using namespace lockstep::testing;

constexpr const char* llama3 = R"("pad_token_id": -1, "rope_theta": 1000, "rope_scaling":
    {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
     "original_max_position_embeddings": 128})";
constexpr const char* qwen2 = R"("use_sliding_window": true, "sliding_window": 3,
    "max_window_layers": 1, "rope_theta": 1000,
    "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 256})";
constexpr const char* qwen3 = R"("sliding_window": 3, "attention_bias": true)";
constexpr const char* gemma3 = R"("sliding_window": 3, "sliding_window_pattern": 2,
    "query_pre_attn_scalar": 5, "rope_theta": 70, "rope_local_base_freq": 9,
    "rope_scaling": {"rope_type": "linear", "factor": 8})";

std::vector<ModelConfig> each_family() {
  std::vector<ModelConfig> all = families_with_parts();
  all.insert(all.begin(),
             {odd_config("llama", llama3), odd_config("qwen2", qwen2), odd_config("qwen3", qwen3),
              odd_config("gemma3_text", gemma3), odd_config("mistral", R"("sliding_window": 3)")});
  return all;
}

TEST_CASE("each family's fields become options of the one decoder") {
  const std::vector<ModelConfig> all = each_family();
  const auto options = [&](std::size_t index) { return std::get<LlamaConfig>(all[index]); };
  CHECK(options(0).padding_token == 18U);
  CHECK(options(0).scaling == RotaryScaling{RotaryScaling::Kind::llama3, 8, 128, 1, 4});
  CHECK((options(1).query_key_value_bias && options(1).window == 3));
  CHECK(options(1).windowed_layers.to_ulong() == 0b110);
  CHECK(options(1).scaling.amplitude == Approx(1.138629436));  // 1 + ln(4) / 10
  CHECK((options(2).head_norms && options(2).attention_bias && options(2).window == 0));
  CHECK(options(3).windowed_layers.to_ulong() == 0b101);
  CHECK((options(3).theta == 70 && options(3).window_theta == 9 && options(3).tied_head));
  CHECK(sizes_of(all[3]).family == "Gemma 3");
}

TEST_CASE("scaling slows the pairs that turn few times over the original context") {
  const auto frequencies = [](const ModelConfig& any) {
    const auto& config = std::get<LlamaConfig>(any);
    return doubles({3}, detail::scaled_frequencies(6, config.theta, config.scaling));
  };
  // Unscaled, they are 1, 0.1 and 0.01. Over 128 positions the second turns 2.0372 times, which
  // is 0.34573 of the way from 1 to 4. YaRN's ramp goes from pair 0 to pair 2.
  CHECK(gap(frequencies(odd_config("llama", llama3)), doubles({3}, {1, 0.042751, 0.00125})) < 1e-6);
  CHECK(gap(frequencies(odd_config("qwen2", qwen2)), doubles({3}, {1, 0.0625, 0.0025})) < 1e-12);
}

TEST_CASE("each family is saved as itself, and loads the same") {
  const Tensor ids = random_ids(1, 6, 19);
  for (const ModelConfig& config : each_family()) {
    const TempFolder folder;
    const auto model = make_model(config);
    save_pretrained(folder.path(), *model);
    CHECK(read_config(folder.path()) == config);
    CHECK(gap((*load_pretrained(folder.path()))(ids), (*model)(ids)) == 0);
  }
  const TempFolder folder;
  CHECK_THROWS_WITH(save_config(folder.path(), LlamaConfig{.head_norms = true}, DType::float32),
                    contains("options that no Llama model has"));
}

TEST_CASE("a family's field that cannot be honoured is refused by name") {
  for (const auto& [type, fields, cause] : std::vector<std::array<std::string, 3>>{
           {"gemma3n", R"("text_config": {})", "qwen3, gemma3_text"},
           {"gemma3_text", R"("final_logit_softcapping": 30)", "final_logit_softcapping"},
           {"gemma3_text", R"("hidden_activation": "gelu")", "hidden_activation"},
           {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional"},
           {"gemma3_text", R"("rope_parameters": {"rope_theta": 5})", "rope_parameters.rope_theta"},
           {"gemma3_text", R"("layer_types": ["full_attention"])", "the 3 layers"},
           {"qwen3", R"("layer_types": ["a", "b", "c"])", "layer_types"},
           {"qwen3", R"("architectures": ["Qwen3ForTokenClassification"])", "architectures"},
           {"qwen2", R"("rope_scaling": {"type": "yarn", "factor": 2, "truncate": false})",
            "rope_scaling.truncate"},
           {"llama", R"("rope_scaling": {"type": "linear", "factor": 0})", "factor"},
           {"llama", R"("pad_token_id": "<pad>")", "pad_token_id"},
           {"llama", R"("transformers_weights": "other.safetensors")", "transformers_weights"}}) {
    CHECK_THROWS_WITH(odd_config(type, fields), contains("config.json") && contains(cause));
  }
}

TEST_CASE("a folder whose adapter has an empty config is refused by name") {
  const TempFolder folder;
  save_pretrained(folder.path(), *small_model(1));
  folder.write("adapter_config.json", "{}");
  CHECK_THROWS_WITH(load_pretrained(folder.path()), contains("adapter_config.json"));
  CHECK_THROWS_WITH(load_pretrained(folder.path(), small_llama), contains("adapter_config.json"));
}

TEST_CASE("each family trains to the same bits at any world and stage, in the planned memory") {
  for (const ModelConfig& config : each_family()) {
    CAPTURE(sizes_of(config).family);
    std::string expected;
    for (const Setup& setup : {Setup{1, 1}, Setup{2, 2}, Setup{3, 3}}) {
      const TempFolder folder;
      const auto loss = [](LanguageModel& model, std::size_t sample) {
        return model.loss(random_ids(1, 9, 19, sample), random_ids(1, 9, 19, sample + 1));
      };
      const std::vector<std::size_t> peaks = results_of(setup.world, [&](TestComm& comm) {
        manual_seed(1);
        const auto model = make_model(config);
        const Placed<AdamW> optimizer(setup, *model, comm);
        for (int step = 0; step < 2; ++step) {
          reset_peak_memory();
          accumulate(*model, split_batch(3, 1),
                     [&](const MicroBatch& part) { return loss(*model, part.begin); });
          optimizer->step();
        }
        const std::size_t peak = memory_usage().peak;
        save_weights(folder / "weights", *model);
        return peak;
      });
      expected = expected.empty() ? file_bytes(folder / "weights") : expected;
      CHECK((file_bytes(folder / "weights") == expected));

      const auto model = make_model(config);
      PlanOptions options{.world = setup.world, .stage = setup.stage};
      options.micro_batches = 3;
      options.activations = footprint(*model, [&] { return loss(*model, 0); });
      CHECK(plan<AdamW>(*model, options)[0].at_peak.total() == Approx(peaks[0]).epsilon(0.05));
    }
  }
}

}  // namespace families_test
