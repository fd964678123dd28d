#pragma once

#include <cmath>
#include <memory>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/models/projection.hpp"

namespace lockstep::detail {

namespace llama {

/// An RMSNorm that multiplies by 1 + weight.
class OffsetNorm : public Module {
 public:
  OffsetNorm(std::size_t width, double epsilon)
      : weight_(add_parameter("weight", Parameter({width}, Init::constant(0)))),
        epsilon_(epsilon) {}

  Tensor forward(const Tensor& x) override { return rms_norm(x, weight_ + 1, epsilon_); }

 private:
  Parameter& weight_;
  double epsilon_;
};

inline std::shared_ptr<Module> norm(const LlamaConfig& config, std::size_t width) {
  if (config.offset_norms) {
    return std::make_shared<OffsetNorm>(width, config.epsilon);
  }
  return std::make_shared<RMSNorm>(width, config.epsilon);
}

class Attention : public DecoderLayer {
 public:
  Attention(const LlamaConfig& config, bool windowed)
      : q_(add_input("q_proj", config, config.heads)),
        k_(add_input("k_proj", config, config.key_value_heads)),
        v_(add_input("v_proj", config, config.key_value_heads)),
        out_(add_module<Projection>("o_proj", config.heads * config.head_width, config.width,
                                    config.attention_bias, config.init_deviation)),
        q_norm_(config.head_norms ? &add_module("q_norm", norm(config, config.head_width))
                                  : nullptr),
        k_norm_(config.head_norms ? &add_module("k_norm", norm(config, config.head_width))
                                  : nullptr),
        rotate_(windowed && config.window_theta != 0
                    ? Rotary(config.head_width, config.window_theta)
                    : Rotary(config.head_width, config.theta, config.scaling)),
        head_width_(config.head_width),
        divisor_(config.score_divisor == 0 ? config.head_width : config.score_divisor),
        window_(windowed ? config.window : 0),
        dropout_(config.attention_dropout) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor q = rotate_(each_head(q_norm_, q_(places.needed(x))), places);
    const Tensor k = rotate_(each_head(k_norm_, k_(x)), places);
    const Tensor v = v_(x);
    const AttentionOptions options{.heads = q.size(2) / head_width_,
                                   .key_value_heads = k.size(2) / head_width_,
                                   .dropout = training() ? dropout_ : 0,
                                   .scale = 1 / std::sqrt(static_cast<double>(divisor_))};
    return out_(places.attend(q, k, v, options, window_));
  }

 private:
  Projection& add_input(const char* name, const LlamaConfig& config, std::size_t heads) {
    return add_module<Projection>(name, config.width, heads * config.head_width,
                                  config.attention_bias || config.query_key_value_bias,
                                  config.init_deviation);
  }

  Tensor each_head(Module* layer, const Tensor& x) const {
    return layer == nullptr
               ? x
               : reshape((*layer)(reshape(x, {x.numel() / head_width_, head_width_})), x.shape());
  }

  Projection& q_;
  Projection& k_;
  Projection& v_;
  Projection& out_;
  Module* q_norm_;
  Module* k_norm_;
  Rotary rotate_;
  std::size_t head_width_;
  std::size_t divisor_;
  std::size_t window_;
  double dropout_;
};

class Mlp : public Module {
 public:
  explicit Mlp(const LlamaConfig& config)
      : gate_(add_module<Projection>("gate_proj", config.width, config.inner, config.mlp_bias,
                                     config.init_deviation)),
        up_(add_module<Projection>("up_proj", config.width, config.inner, config.mlp_bias,
                                   config.init_deviation)),
        down_(add_module<Projection>("down_proj", config.inner, config.width, config.mlp_bias,
                                     config.init_deviation)),
        activation_{config.gate == LlamaConfig::Gate::silu ? Activation::silu
                                                           : Activation::gelu_tanh} {
    if (config.gate == LlamaConfig::Gate::custom) {
      fail("Llama: the gate is custom, so the family must give an MLP of its own");
    }
  }

  Tensor forward(const Tensor& x) override {
    const Tensor gate = gate_(x);  // Compilers evaluate the operands of * in different orders.
    return down_(activation_(gate) * up_(x));
  }

 private:
  Projection& gate_;
  Projection& up_;
  Projection& down_;
  FusedActivation activation_;
};

LOCKSTEP_INLINE Tensor Block::forward(const Tensor& x, const TokenPlaces& places) {
  const Tensor residual = places.needed(x);
  const Tensor h = residual + attention_(norm_1_(x), places);
  return h + mlp_(norm_2_(h));
}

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
  parts.norm = [config](std::size_t width) { return llama::norm(config, width); };
  const auto attention = [config](std::size_t layer) {
    return std::make_shared<llama::Attention>(config, config.windowed_layers.test(layer));
  };
  const auto mlp = [config](std::size_t /*layer*/) { return std::make_shared<llama::Mlp>(config); };
  parts.attention = {attention,
                     {.by_column = {"q_proj", "k_proj", "v_proj"},
                      .by_row = "o_proj",
                      .heads = config.key_value_heads}};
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
