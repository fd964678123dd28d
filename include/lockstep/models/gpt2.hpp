#pragma once

// GPT-2 (Radford et al., 2019). Its parameters have the names, shapes and layouts that transformers
// gives them, so a model file needs no mapping.

#include <cstddef>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/gpt2_config.hpp"
#include "lockstep/models/language_model.hpp"

namespace lockstep {
namespace detail {
namespace gpt2 {

class Block : public DecoderLayer {
 public:
  Block(const DecoderParts& parts, std::size_t layer, double residual_dropout)
      : norm_1_(add_module("ln_1", parts.norm(parts.width))),
        attention_(add_module("attn", parts.attention.make(layer))),
        norm_2_(add_module("ln_2", parts.norm(parts.width))),
        mlp_(add_module("mlp", parts.mlp.make(layer))),
        dropout_(residual_dropout) {}

  LOCKSTEP_INLINE Tensor forward(const Tensor& x, const TokenPlaces& places) override;

 private:
  Tensor drop(const Tensor& x) const { return dropout(x, dropout_, training()); }

  Module& norm_1_;
  DecoderLayer& attention_;
  Module& norm_2_;
  Module& mlp_;
  double dropout_;
};

}  // namespace gpt2

DecoderParts parts_of(const GPT2Config& given);

}  // namespace detail

class GPT2 : public LanguageModel {
 public:
  using Config = GPT2Config;

  explicit GPT2(const Config& config)
      : LanguageModel(detail::parts_of(config)), config_(detail::resolved(config)) {}

  /// With `inner` filled in.
  const Config& config() const { return config_; }

 private:
  Config config_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/gpt2.ipp"
#endif
