#pragma once

// A small config of each family, with odd sizes.

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "io/runs.hpp"

namespace lockstep::testing {

/// The `fields` replace those of the same names.
inline ModelConfig odd_config(const std::string& type, const std::string& fields) {
  nlohmann::json json = nlohmann::json::parse(R"({"vocab_size": 19, "hidden_size": 12,
      "intermediate_size": 7, "num_hidden_layers": 3, "num_attention_heads": 3,
      "num_key_value_heads": 1, "head_dim": 6, "initializer_range": 0.3})");
  json["model_type"] = type;
  json.update(nlohmann::json::parse("{" + fields + "}"));
  const TempFolder folder;
  folder.write("config.json", json.dump());
  return read_config(folder.path());
}

/// The families that have parts of their own. The last two have a recurrent last layer.
inline std::vector<ModelConfig> families_with_parts() {
  const std::string gemma = R"("global_head_dim": 8, "sliding_window": 3, "num_hidden_layers": 4,
      "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
      "vocab_size_per_layer_input": 19, )";
  return {odd_config("smollm3", R"("no_rope_layer_interval": 2)"),
          odd_config("phi3", R"("head_dim": 4, "partial_rotary_factor": 0.5, "sliding_window": 4)"),
          odd_config("granitemoe", R"("num_local_experts": 5, "residual_multiplier": 0.5,
          "logits_scaling": 2, "attention_multiplier": 0.3)"),
          odd_config("qwen3_moe", R"("num_experts": 7, "num_experts_per_tok": 2,
          "moe_intermediate_size": 5, "mlp_only_layers": [1])"),
          odd_config("gemma4_text", gemma + R"("hidden_size_per_layer_input": 3,
          "num_kv_shared_layers": 2, "final_logit_softcapping": 2)"),
          odd_config("gemma4_text", gemma + R"("hidden_size_per_layer_input": 0, "num_experts": 3,
          "enable_moe_block": true, "attention_k_eq_v": true)"),
          odd_config("lfm2", R"("full_attn_idxs": [1], "block_multiple_of": 1, "conv_bias": true)"),
          odd_config("qwen3_5_text", R"("full_attention_interval": 2, "head_dim": 8,
          "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 3,
          "linear_value_head_dim": 5, "rms_norm_eps": 0.01)")};
}

}  // namespace lockstep::testing
