#include <nlohmann/json.hpp>

#include "io/runs.hpp"

namespace config_test {

using namespace lockstep;
using namespace lockstep::testing;

/// Reads a config.json of this type, with these fields after it.
ModelConfig config(const std::string& type, const std::string& fields = "") {
  const TempFolder folder;
  folder.write("config.json",
               R"({"model_type": ")" + type + (fields.empty() ? "\"" : "\", ") + fields + "}");
  return read_config(folder.path());
}

constexpr GPT2Config odd_gpt2{11,    12,   6,     3,     2,     7,    0.5, Gelu::erf,
                              0.125, 0.25, 0.375, false, false, true, 0.75};
constexpr LlamaConfig odd_llama{11, 12, 5, 3, 4, 2, 6, 7, 0.5, 99, 0.25, true, true, true, 0.75};

TEST_CASE("a config's missing fields have the defaults of transformers") {
  CHECK(config("gpt2", R"("n_inner": null)") == ModelConfig(GPT2Config{.inner = 3072,
                                                                       .embedding_dropout = 0.1,
                                                                       .attention_dropout = 0.1,
                                                                       .residual_dropout = 0.1}));
  CHECK(config("llama") == ModelConfig(LlamaConfig{.key_value_heads = 32, .head_width = 128}));
}

TEST_CASE("every field of a config that changes the arithmetic is honoured") {
  CHECK(config("gpt2", R"("vocab_size": 11, "n_positions": 12, "n_embd": 6, "n_layer": 3,
      "n_head": 2, "n_inner": 7, "layer_norm_epsilon": 0.5, "activation_function": "gelu",
      "embd_pdrop": 0.125, "attn_pdrop": 0.25, "resid_pdrop": 0.375, "tie_word_embeddings": false,
      "scale_attn_weights": false, "scale_attn_by_inverse_layer_idx": true,
      "initializer_range": 0.75)") == ModelConfig(odd_gpt2));
  CHECK(config("llama", R"("vocab_size": 11, "max_position_embeddings": 12, "hidden_size": 5,
      "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6,
      "intermediate_size": 7, "rms_norm_eps": 0.5, "rope_theta": 99, "rope_scaling": null,
      "attention_dropout": 0.25, "attention_bias": true, "mlp_bias": true,
      "tie_word_embeddings": true, "initializer_range": 0.75)") == ModelConfig(odd_llama));
  const ModelConfig newer = config("llama", R"("rope_theta": 5,
      "rope_parameters": {"rope_type": "default", "rope_theta": 7.5})");
  CHECK(std::get<LlamaConfig>(newer).theta == 7.5);
  CHECK(std::get<GPT2Config>(config("gpt2", R"("n_embd": 12, "hidden_size": 24)")).width == 24);
}

TEST_CASE("a known model_type wins over auto_map, and neither that nor a path is saved") {
  const std::string fields = R"("auto_map": {"AutoModel": "mine.Model"}, "_name_or_path": "/a/b")";
  CHECK(config("gpt2", fields) == config("gpt2"));
  CHECK_THROWS_WITH(config("mine", fields), contains("model_type"));
  const detail::Json saved =
      detail::config_json(config("gpt2"), DType::float32, detail::Json::parse("{" + fields + "}"));
  CHECK_THAT(saved.dump(), !contains("mine.Model") && !contains("/a/b"));
}

TEST_CASE("a saved config reads back the same") {
  const TempFolder folder;
  for (const ModelConfig& saved : {ModelConfig(odd_gpt2), ModelConfig(odd_llama), config("gpt2")}) {
    save_config(folder.path(), saved, DType::float32);
    CHECK(read_config(folder.path()) == saved);
  }
}

TEST_CASE("a field that cannot be honoured is refused by name") {
  for (const auto& [type, fields, cause] : std::vector<std::array<std::string, 3>>{
           {"t5", "", R"(model_type is "t5")"},
           {"bert", R"("position_embedding_type": "relative_key")", "position_embedding_type"},
           {"bert", R"("is_decoder": true)", "is_decoder is true"},
           {"bert", R"("hidden_act": "relu")", "hidden_act"},
           {"bert", R"("architectures": ["BertForTokenClassification"])", "architectures is"},
           {"distilbert", R"("sinusoidal_pos_embds": true)", "sinusoidal_pos_embds"},
           {"gpt2", R"("architectures": ["GPT2ForTokenClassification"])", "architectures is"},
           {"gpt2", R"("activation_function": "relu")", R"(activation_function is "relu")"},
           {"gpt2", R"("add_cross_attention": true)", "add_cross_attention is true"},
           {"gpt2", R"("pruned_heads": {"0": [1]})", "pruned_heads"},
           {"gpt2", R"("is_causal": false)", "is_causal"},
           {"gpt2", R"("n_layer": "12")", R"(n_layer is "12")"},
           {"gpt2", R"("n_head": null)", "n_head is null"},
           {"llama", R"("rms_norm_eps": null)", "rms_norm_eps is null"},
           {"gpt2", R"("n_layer": 0)", "n_layer is 0"},
           {"gpt2", R"("n_embd": -768)", "n_embd is -768"},
           {"gpt2", R"("n_embd": 7.5)", "n_embd is 7.5"},
           {"gpt2", R"("vocab_size": 4294967296)", "vocab_size is 4294967296"},
           {"gpt2", R"("n_layer": 5000)", "5000"},
           {"gpt2", R"("n_head": 7)", "heads (7)"},
           {"gpt2", R"("attn_pdrop": 1.5)", "1.5"},
           {"gpt2", R"("layer_norm_epsilon": "1e-5")", "layer_norm_epsilon"},
           {"gpt2", R"("tie_word_embeddings": "false")", "tie_word_embeddings"},
           {"llama", R"("hidden_act": "gelu")", "hidden_act"},
           {"llama", R"("rope_scaling": {"type": "su", "factor": 2})", "rope_scaling.type"},
           {"llama", R"("rope_scaling": {"rope_type": "llama3"})", "rope_scaling.factor"},
           {"llama", R"("rope_parameters": {"rope_type": "longrope"})",
            "rope_parameters.rope_type"},
           {"llama", R"("rope_scaling": 2)", "rope_scaling is 2"},
           {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
           {"llama", R"("rope_interleaved": true)", "rope_interleaved"},
           {"llama", R"("sliding_window": 4096)", "sliding_window"},
           {"llama", R"("quantization_config": {"bits": 4})", "quantization_config"}}) {
    CHECK_THROWS_WITH(config(type, fields), contains("config.json") && contains(cause));
  }
}

TEST_CASE("a folder with no usable config.json is an error that says why") {
  const TempFolder folder;
  CHECK_THROWS_WITH(read_config(folder / "missing"), contains("does not exist"));
  CHECK_THROWS_WITH(read_config(folder.path()), contains("has no config.json"));
  CHECK_THROWS_WITH(read_config(folder.write("config.json", "{}")), contains("it is a file"));
  CHECK_THROWS_WITH(read_config(folder.path()), contains("model_type is missing"));
}

}  // namespace config_test
