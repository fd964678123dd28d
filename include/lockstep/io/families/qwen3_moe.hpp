#pragma once

// Qwen3 with experts for its MLPs, or for some of them.

#include <algorithm>
#include <memory>
#include <vector>

#include "lockstep/io/hugging_face/expert_fields.hpp"
#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/models/sparse_blocks.hpp"

namespace lockstep::detail::qwen3_moe {

inline ExpertOptions experts_of(const ConfigFields& fields, const LlamaConfig& config) {
  ExpertOptions options{.inner = 768,
                        .experts = 128,
                        .top_k = 8,
                        .normalize = fields.flag_or("norm_topk_prob", false)};
  fields.read("moe_intermediate_size", options.inner);
  return read_experts(fields, config,
                      fields.has("num_experts") ? "num_experts" : "num_local_experts",
                      "num_experts_per_tok", options);
}

inline std::vector<bool> sparse_layers(const ConfigFields& fields, std::size_t layers) {
  std::size_t period = 1;
  fields.read("decoder_sparse_step", period);
  const std::vector<double> dense = fields.numbers("mlp_only_layers");
  std::vector<bool> sparse(layers);
  for (std::size_t layer = 0; layer < layers; ++layer) {
    sparse[layer] =
        (layer + 1) % period == 0 && std::ranges::count(dense, static_cast<double>(layer)) == 0;
  }
  return sparse;
}

inline ModelConfig read(const ConfigFields& fields) {
  LlamaConfig config = read_decoder(fields, {.vocabulary = 151936,
                                             .positions = 32768,
                                             .width = 2048,
                                             .layers = 24,
                                             .key_value_heads = 4,
                                             .inner = 6144,
                                             .head_norms = true});
  fields.read("attention_bias", config.attention_bias);
  if (fields.flag_or("use_sliding_window", false)) {
    read_common_window(fields, config, 4096);
  }
  return config;
}

inline void parts(DecoderParts& into, const ModelConfig& any, const ConfigFields& fields) {
  const auto& config = std::get<LlamaConfig>(any);
  const std::vector<bool> sparse = sparse_layers(fields, config.layers);
  into.mlp = {[config, sparse,
               options = experts_of(fields, config)](std::size_t layer) -> std::shared_ptr<Module> {
    if (sparse[layer]) {
      return std::make_shared<MixtureOfExperts>(options);
    }
    return std::make_shared<llama::Mlp>(config);
  }};
  llama::use_sparse_blocks(
      into, {}, read_balance(fields),
      static_cast<std::size_t>(std::count(sparse.begin(), sparse.end(), true)));
}

inline constexpr Family family{.model_type = "qwen3_moe",
                               .name = "Qwen3-MoE",
                               .classes = {"Qwen3MoeForCausalLM", "Qwen3MoeModel"},
                               .read = read,
                               .parts = parts,
                               .gguf = {.name = "qwen3moe"}};

}  // namespace lockstep::detail::qwen3_moe
