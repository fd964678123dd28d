#pragma once

// The parts of Llama: RMSNorm, grouped-query attention with rotary positions, and a gated MLP.

#include <array>
#include <cmath>
#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/models/decoder.hpp"
#include "lockstep/models/llama_config.hpp"
#include "lockstep/models/projection.hpp"

namespace lockstep::detail::llama {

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

/// Normalizes each head of `x` apart, unless `layer` is null.
inline Tensor each_head(Module* layer, const Tensor& x, std::size_t head_width) {
  return layer == nullptr
             ? x
             : reshape((*layer)(reshape(x, {x.numel() / head_width, head_width})), x.shape());
}

/// An RMSNorm of each head that has no weights, but multiplies by `gain`.
inline Tensor fixed_norm(const Tensor& x, std::size_t head_width, double epsilon, double gain) {
  const Tensor heads = reshape(x, {x.numel() / head_width, head_width});
  return reshape(rms_norm(heads, Tensor::full({head_width}, gain, x.dtype()), epsilon), x.shape());
}

inline SplitRule attention_rule(const LlamaConfig& config) {
  return {.by_column = {"q_proj", "k_proj", "v_proj"},
          .by_row = "o_proj",
          .heads = config.key_value_heads};
}

/// Where a family's attention differs from what its `LlamaConfig` says.
struct AttentionChanges {
  bool rotates = true;
  double scale = 0;  ///< Of the scores, if set.
  const char* output = "o_proj";
  const char* q_norm = "q_norm";
  const char* k_norm = "k_norm";
};

class Attention : public DecoderLayer {
 public:
  Attention(const LlamaConfig& config, std::size_t layer, const AttentionChanges& changes = {})
      : q_(add_input("q_proj", config, config.heads)),
        k_(add_input("k_proj", config, config.key_value_heads)),
        v_(add_input("v_proj", config, config.key_value_heads)),
        out_(add_module<Projection>(changes.output, config.heads * config.head_width, config.width,
                                    config.attention_bias, config.init_deviation)),
        q_norm_(config.head_norms ? &add_module(changes.q_norm, norm(config, config.head_width))
                                  : nullptr),
        k_norm_(config.head_norms ? &add_module(changes.k_norm, norm(config, config.head_width))
                                  : nullptr),
        head_width_(config.head_width),
        window_(config.windowed_layers[layer] ? config.window : 0),
        rotate_(!changes.rotates ? Rotary(std::vector<double>(), head_width_)
                : window_ != 0 && config.window_theta != 0
                    ? Rotary(head_width_, config.window_theta)
                    : Rotary(head_width_, config.theta, config.scaling)),
        scale_(changes.scale != 0
                   ? changes.scale
                   : 1 / std::sqrt(static_cast<double>(
                             config.score_divisor == 0 ? head_width_ : config.score_divisor))),
        dropout_(config.attention_dropout) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor q = rotate_(each_head(q_norm_, q_(places.needed(x)), head_width_), places);
    const Tensor k = rotate_(each_head(k_norm_, k_(x), head_width_), places);
    const Tensor v = v_(x);
    const AttentionOptions options{.heads = q.size(2) / head_width_,
                                   .key_value_heads = k.size(2) / head_width_,
                                   .dropout = training() ? dropout_ : 0,
                                   .scale = scale_};
    return out_(places.attend(q, k, v, options, window_));
  }

 private:
  Projection& add_input(const char* name, const LlamaConfig& config, std::size_t heads) {
    return add_module<Projection>(name, config.width, heads * config.head_width,
                                  config.attention_bias || config.query_key_value_bias,
                                  config.init_deviation);
  }

  Projection& q_;
  Projection& k_;
  Projection& v_;
  Projection& out_;
  Module* q_norm_;
  Module* k_norm_;
  std::size_t head_width_;
  std::size_t window_;
  Rotary rotate_;
  double scale_;
  double dropout_;
};

class Mlp : public Module {
 public:
  explicit Mlp(const LlamaConfig& config,
               const std::array<const char*, 3>& names = {"gate_proj", "up_proj", "down_proj"})
      : gate_(add_module<Projection>(names[0], config.width, config.inner, config.mlp_bias,
                                     config.init_deviation)),
        up_(add_module<Projection>(names[1], config.width, config.inner, config.mlp_bias,
                                   config.init_deviation)),
        down_(add_module<Projection>(names[2], config.inner, config.width, config.mlp_bias,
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

struct BlockChanges {
  const char* attention = "self_attn";
  const char* mlp = "mlp";
  const char* first_norm = "input_layernorm";
  const char* second_norm = "post_attention_layernorm";
  double branch_scale = 1;  ///< Multiplies what attention and the MLP add.
};

class Block : public DecoderLayer {
 public:
  Block(const DecoderParts& parts, std::size_t layer, const BlockChanges& changes = {})
      : attention_(add_module(changes.attention, parts.attention.make(layer))),
        mlp_(add_module(changes.mlp, parts.mlp.make(layer))),
        norm_1_(add_module(changes.first_norm, parts.norm(parts.width))),
        norm_2_(add_module(changes.second_norm, parts.norm(parts.width))),
        branch_scale_(changes.branch_scale) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor h = attended(x, places);
    return h + scaled(mlp_(norm_2_(h)));
  }

 protected:
  Tensor attended(const Tensor& x, const TokenPlaces& places) {
    const Tensor residual = places.needed(x);
    return residual + scaled(attention_(norm_1_(x), places));
  }

  Tensor scaled(const Tensor& branch) const {
    return branch_scale_ == 1 ? branch : branch * branch_scale_;
  }

  DecoderLayer& attention_;
  Module& mlp_;
  Module& norm_1_;
  Module& norm_2_;

 private:
  double branch_scale_;
};

}  // namespace lockstep::detail::llama
