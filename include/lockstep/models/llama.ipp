#pragma once

#include <cmath>
#include <memory>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/models/llama_parts.hpp"

namespace lockstep::detail {

namespace llama {

/// Gemma's block, which also normalizes what each branch adds.
class SandwichBlock : public Block {
 public:
  SandwichBlock(const DecoderParts& parts, std::size_t layer)
      : Block(parts, layer),
        norm_3_(add_module("pre_feedforward_layernorm", parts.norm(parts.width))),
        norm_4_(add_module("post_feedforward_layernorm", parts.norm(parts.width))) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor residual = places.needed(x);
    const Tensor h = residual + norm_2_(attention_(norm_1_(x), places));
    return h + norm_4_(mlp_(norm_3_(h)));
  }

 private:
  Module& norm_3_;
  Module& norm_4_;
};

}  // namespace llama

LOCKSTEP_INLINE DecoderParts parts_of(const LlamaConfig& given) {
  const LlamaConfig config = resolved(given);
  DecoderParts parts{.vocabulary = config.vocabulary,
                     .positions = config.positions,
                     .width = config.width,
                     .layers = config.layers,
                     .tied_head = config.tied_head,
                     .init_deviation = config.init_deviation,
                     .padding_token = config.padding_token,
                     .embedding_scale = config.scaled_embedding
                                            ? std::sqrt(static_cast<double>(config.width))
                                            : 1};
  parts.cached_per_token = 2 * config.layers * config.key_value_heads * config.head_width;
  parts.norm = [config](std::size_t width) { return llama::norm(config, width); };
  const auto attention = [config](std::size_t layer) {
    return std::make_shared<llama::Attention>(config, layer);
  };
  const auto mlp = [config](std::size_t /*layer*/) { return std::make_shared<llama::Mlp>(config); };
  parts.attention = {attention, llama::attention_rule(config)};
  parts.mlp = {mlp, {.by_column = {"gate_proj", "up_proj"}, .by_row = "down_proj"}};
  parts.block = [config](const DecoderParts& from, std::size_t layer) {
    return config.output_norms ? std::make_shared<llama::SandwichBlock>(from, layer)
                               : std::make_shared<llama::Block>(from, layer);
  };
  if (const FamilyParts* family = config.added.get()) {
    family->replace(parts, config);
  } else {
    parts.skips_uncounted = true;
  }
  return parts;
}

}  // namespace lockstep::detail
