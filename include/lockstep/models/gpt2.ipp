#pragma once

#include <cmath>
#include <memory>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/projection.hpp"

namespace lockstep::detail {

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

LOCKSTEP_INLINE Tensor Block::forward(const Tensor& x, const TokenPlaces& places) {
  const Tensor residual = places.needed(x);
  const Tensor h = residual + drop(attention_(norm_1_(x), places));
  return h + drop(mlp_(norm_2_(h)));
}

}  // namespace gpt2

LOCKSTEP_INLINE DecoderParts parts_of(const GPT2Config& given) {
  const GPT2Config config = resolved(given);
  DecoderParts parts{.vocabulary = config.vocabulary,
                     .positions = config.positions,
                     .width = config.width,
                     .layers = config.layers,
                     .tied_head = config.tied_head,
                     .init_deviation = config.init_deviation,
                     .embedding_dropout = config.embedding_dropout,
                     .names = {"transformer", "wte", "wpe", "h", "ln_f"}};
  parts.cached_per_token = 2 * config.layers * config.width;
  parts.norm = [config](std::size_t width) {
    return std::make_shared<LayerNorm>(width, config.epsilon);
  };
  const auto attention = [config](std::size_t layer) {
    return std::make_shared<gpt2::Attention>(config, layer);
  };
  const auto mlp = [config](std::size_t /*layer*/) { return std::make_shared<gpt2::Mlp>(config); };
  parts.attention = {
      attention, {.by_column = {"c_attn"}, .by_row = "c_proj", .blocks = 3, .heads = config.heads}};
  parts.mlp = {mlp, {.by_column = {"c_fc"}, .by_row = "c_proj"}};
  parts.block = [config](const DecoderParts& from, std::size_t layer) {
    return std::make_shared<gpt2::Block>(from, layer, config.residual_dropout);
  };
  if (const FamilyParts* family = config.added.get()) {
    family->replace(parts, config);
  } else {
    parts.skips_uncounted = true;
  }
  return parts;
}

}  // namespace lockstep::detail
