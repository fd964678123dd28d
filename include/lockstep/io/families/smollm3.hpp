#pragma once

// SmolLM3 is Llama, but some layers have no positions (NoPE).

#include <algorithm>
#include <memory>
#include <vector>

#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/models/llama_parts.hpp"

namespace lockstep::detail::smollm3 {

/// Whatever its name says, no_rope_layers has a 1 for each layer that rotates.
inline std::vector<bool> rotating_layers(const ConfigFields& fields, std::size_t layers) {
  std::size_t period = 4;
  fields.read("no_rope_layer_interval", period);
  const std::vector<double> listed = fields.numbers("no_rope_layers");
  if (!fields["no_rope_layers"].is_null() && listed.size() < layers) {
    fields.refuse("no_rope_layers", concat("it must list the ", layers, " layers"));
  }
  std::vector<bool> rotates(std::min(layers, ConfigCheck::most_layers));
  for (std::size_t layer = 0; layer < rotates.size(); ++layer) {
    rotates[layer] = listed.empty() ? (layer + 1) % period != 0 : listed[layer] != 0;
  }
  return rotates;
}

inline ModelConfig read(const ConfigFields& fields) {
  LlamaConfig config = read_decoder(fields, {.vocabulary = 128256,
                                             .positions = 32768,
                                             .width = 2048,
                                             .layers = 36,
                                             .heads = 16,
                                             .key_value_heads = 4,
                                             .theta = 2e6,
                                             .tied_head = true,
                                             .padding_token = 128004});
  fields.read("attention_bias", config.attention_bias);
  fields.read("mlp_bias", config.mlp_bias);
  if (fields.flag_or("use_sliding_window", false)) {
    fields.read("sliding_window", config.window);
  }
  const std::vector<bool> rotates = rotating_layers(fields, config.layers);
  read_layer_types(fields, config,
                   [&](std::size_t layer) { return config.window != 0 && !rotates[layer]; });
  return config;
}

inline void parts(DecoderParts& into, const ModelConfig& any, const ConfigFields& fields) {
  const auto& config = std::get<LlamaConfig>(any);
  const auto attention = [config,
                          rotates = rotating_layers(fields, config.layers)](std::size_t layer) {
    return std::make_shared<llama::Attention>(config, layer,
                                              llama::AttentionChanges{.rotates = rotates[layer]});
  };
  into.attention = {attention, llama::attention_rule(config)};
}

inline constexpr Family family{.model_type = "smollm3",
                               .name = "SmolLM3",
                               .classes = {"SmolLM3ForCausalLM", "SmolLM3Model"},
                               .read = read,
                               .parts = parts,
                               .gguf = {.name = "smollm3", .interleaves_pairs = true}};

}  // namespace lockstep::detail::smollm3
