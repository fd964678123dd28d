#pragma once

// GPT-2 (Radford et al., 2019). Its parameters have the names, shapes and layouts that transformers
// gives them, so a model file needs no mapping.

#include <cmath>
#include <cstddef>
#include <memory>

#include "lockstep/models/gpt2_config.hpp"
#include "lockstep/models/language_model.hpp"

namespace lockstep {
namespace detail {
namespace gpt2 {

/// Each block adds to the residual stream twice. Starting those projections smaller keeps the
/// stream's variance from growing with depth.
inline double residual_deviation(const GPT2Config& config) {
  return config.init_deviation / std::sqrt(2 * static_cast<double>(config.layers));
}

class Attention : public DecoderLayer {
 public:
  Attention(const GPT2Config& config, std::size_t layer)
      : qkv_(add_module<Projection>("c_attn", config.width, 3 * config.width,
                                    config.init_deviation)),
        out_(add_module<Projection>("c_proj", config.width, config.width,
                                    residual_deviation(config))),
        head_width_(config.width / config.heads),
        divisor_((config.scale_attention ? std::sqrt(static_cast<double>(head_width_)) : 1) *
                 static_cast<double>(config.scale_by_layer ? layer + 1 : 1)),
        dropout_(config.attention_dropout) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor qkv = qkv_(x);
    return out_(places.attend(qkv, {.heads = qkv.size(2) / (3 * head_width_),
                                    .dropout = training() ? dropout_ : 0,
                                    .scale = 1 / divisor_}));
  }

 private:
  Projection& qkv_;
  Projection& out_;
  std::size_t head_width_;
  double divisor_;
  double dropout_;
};

class Mlp : public Module {
 public:
  explicit Mlp(const GPT2Config& config)
      : up_(add_module<Projection>("c_fc", config.width, config.inner, config.init_deviation)),
        down_(add_module<Projection>("c_proj", config.inner, config.width,
                                     residual_deviation(config))),
        gelu_{activation_of(config.gelu)} {}

  Tensor forward(const Tensor& x) override { return down_(gelu_(up_(x))); }

 private:
  Projection& up_;
  Projection& down_;
  FusedActivation gelu_;
};

class Block : public DecoderLayer {
 public:
  Block(const DecoderParts& parts, std::size_t layer, double residual_dropout)
      : norm_1_(add_module("ln_1", parts.norm(parts.width))),
        attention_(add_module("attn", parts.attention.make(layer))),
        norm_2_(add_module("ln_2", parts.norm(parts.width))),
        mlp_(add_module("mlp", parts.mlp.make(layer))),
        dropout_(residual_dropout) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor h = x + drop(attention_(norm_1_(x), places));
    return h + drop(mlp_(norm_2_(h)));
  }

 private:
  Tensor drop(const Tensor& x) const { return dropout(x, dropout_, training()); }

  Module& norm_1_;
  DecoderLayer& attention_;
  Module& norm_2_;
  Module& mlp_;
  double dropout_;
};

}  // namespace gpt2

inline DecoderParts parts_of(const GPT2Config& given) {
  const GPT2Config config = resolved(given);
  DecoderParts parts{.vocabulary = config.vocabulary,
                     .positions = config.positions,
                     .width = config.width,
                     .layers = config.layers,
                     .tied_head = config.tied_head,
                     .init_deviation = config.init_deviation,
                     .embedding_dropout = config.embedding_dropout,
                     .names = {"transformer", "wte", "wpe", "h", "ln_f"}};
  parts.norm = [config](std::size_t width) {
    return std::make_shared<LayerNorm>(width, config.epsilon);
  };
  parts.attention.make = [config](std::size_t layer) {
    return std::make_shared<gpt2::Attention>(config, layer);
  };
  parts.mlp.make = [config](std::size_t /*layer*/) { return std::make_shared<gpt2::Mlp>(config); };
  parts.block = [config](const DecoderParts& from, std::size_t layer) {
    return std::make_shared<gpt2::Block>(from, layer, config.residual_dropout);
  };
  parts.attention.split = {
      .by_column = {"c_attn"}, .by_row = "c_proj", .blocks = 3, .heads = config.heads};
  parts.mlp.split = {.by_column = {"c_fc"}, .by_row = "c_proj"};
  return parts;
}

}  // namespace detail

class GPT2 : public LanguageModel {
 public:
  using Config = GPT2Config;

  explicit GPT2(const Config& config) : GPT2(config, detail::parts_of(config)) {}

  /// With `inner` filled in.
  const Config& config() const { return config_; }

 protected:
  GPT2(const Config& config, const DecoderParts& parts)
      : LanguageModel(parts), config_(detail::resolved(config)) {}

 private:
  Config config_;
};

}  // namespace lockstep
