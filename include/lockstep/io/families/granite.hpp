#pragma once

// Granite is Llama with four multipliers. Granite MoE also has experts for every MLP.

#include <memory>

#include "lockstep/io/hugging_face/expert_fields.hpp"
#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/models/sparse_blocks.hpp"

namespace lockstep::detail::granite {

struct Multipliers {
  explicit Multipliers(const ConfigFields& fields)
      : embedding(fields.positive_or("embedding_multiplier", 1)),
        attention(fields.positive_or("attention_multiplier", 1)),
        residual(fields.positive_or("residual_multiplier", 1)),
        logit_divisor(fields.positive_or("logits_scaling", 1)) {}

  double embedding;
  double attention;
  double residual;
  double logit_divisor;
};

inline ExpertOptions experts_of(const ConfigFields& fields, const LlamaConfig& config) {
  return read_experts(fields, config, "num_local_experts", "num_experts_per_tok",
                      {.inner = config.inner, .router = "router"});
}

inline ModelConfig read_sparse(const ConfigFields& fields) {
  LlamaConfig config = read_decoder(fields, {});
  fields.read("attention_bias", config.attention_bias);
  return config;
}

inline ModelConfig read(const ConfigFields& fields) {
  ModelConfig config = read_sparse(fields);
  fields.read("mlp_bias", std::get<LlamaConfig>(config).mlp_bias);
  return config;
}

inline void parts(DecoderParts& into, const ModelConfig& any, const ConfigFields& fields) {
  const auto& config = std::get<LlamaConfig>(any);
  const Multipliers by(fields);
  into.embedding_scale = by.embedding;
  into.logit_scale = 1 / by.logit_divisor;
  const auto attention = [config, by](std::size_t layer) {
    return std::make_shared<llama::Attention>(config, layer,
                                              llama::AttentionChanges{.scale = by.attention});
  };
  into.attention = {attention, llama::attention_rule(config)};
  into.block = [by](const DecoderParts& from, std::size_t layer) {
    return std::make_shared<llama::Block>(from, layer,
                                          llama::BlockChanges{.branch_scale = by.residual});
  };
}

inline void sparse_parts(DecoderParts& into, const ModelConfig& any, const ConfigFields& fields) {
  parts(into, any, fields);
  into.mlp = {[options = experts_of(fields, std::get<LlamaConfig>(any))](std::size_t /*layer*/) {
    return std::make_shared<MixtureOfExperts>(options);
  }};
  llama::use_sparse_blocks(
      into, {.mlp = "block_sparse_moe", .branch_scale = Multipliers(fields).residual},
      read_balance(fields), into.layers);
}

inline constexpr Family family{.model_type = "granite",
                               .name = "Granite",
                               .classes = {"GraniteForCausalLM", "GraniteModel"},
                               .read = read,
                               .parts = parts,
                               .gguf = {.name = "granite",
                                        .interleaves_pairs = true,
                                        .has_rotary_table = true,
                                        .has_biases = true}};

inline constexpr Family sparse_family{
    .model_type = "granitemoe",
    .name = "Granite MoE",
    .classes = {"GraniteMoeForCausalLM", "GraniteMoeModel"},
    .read = read_sparse,
    .parts = sparse_parts,
    .gguf = {.name = "granitemoe",
             .interleaves_pairs = true,
             .has_rotary_table = true,
             .has_biases = true},
    .files = {.stacks_experts = true,
              .endings = {{{".input_linear.weight", ".experts.gate_up_proj"},
                           {".output_linear.weight", ".experts.down_proj"},
                           {".router.layer.weight", ".router.weight"}}}}};

}  // namespace lockstep::detail::granite
