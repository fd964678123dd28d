#pragma once

// The parts of Llama (Touvron et al., 2023): RMSNorm, rotary positions, grouped-query attention and
// a gated MLP. Qwen and Gemma are options of them. The parameters have the names, shapes and
// layouts that transformers gives them.

#include <cstddef>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/language_model.hpp"
#include "lockstep/models/llama_config.hpp"

namespace lockstep {
namespace detail {
namespace llama {

class Block : public DecoderLayer {
 public:
  Block(const DecoderParts& parts, std::size_t layer)
      : attention_(add_module("self_attn", parts.attention.make(layer))),
        mlp_(add_module("mlp", parts.mlp.make(layer))),
        norm_1_(add_module("input_layernorm", parts.norm(parts.width))),
        norm_2_(add_module("post_attention_layernorm", parts.norm(parts.width))) {}

  LOCKSTEP_INLINE Tensor forward(const Tensor& x, const TokenPlaces& places) override;

 protected:
  DecoderLayer& attention_;
  Module& mlp_;
  Module& norm_1_;
  Module& norm_2_;
};

}  // namespace llama

DecoderParts parts_of(const LlamaConfig& given);

}  // namespace detail

class Llama : public LanguageModel {
 public:
  using Config = LlamaConfig;

  explicit Llama(const Config& config)
      : LanguageModel(detail::parts_of(config)), config_(detail::resolved(config)) {}

  /// With `key_value_heads` and `head_width` filled in.
  const Config& config() const { return config_; }

 private:
  Config config_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/llama.ipp"
#endif
