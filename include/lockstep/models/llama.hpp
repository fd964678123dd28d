#pragma once

// Llama (Touvron et al., 2023): RMSNorm, rotary positions, grouped-query attention and SwiGLU. Its
// parameters have the names, shapes and layouts that transformers gives them.

#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/models/language_model.hpp"
#include "lockstep/models/llama_config.hpp"

namespace lockstep {
namespace detail::llama {

inline std::shared_ptr<Linear> projection(const LlamaConfig& config, std::size_t in,
                                          std::size_t out, bool with_bias) {
  auto layer = std::make_shared<Linear>(in, out, with_bias);
  start_normal(*layer, config.init_deviation);
  return layer;
}

class Attention : public Module {
 public:
  Attention(const LlamaConfig& config, std::size_t layer) : config_(config), layer_(layer) {}

  Tensor attend(const Tensor& x, KeyValueCache* cache) {
    return call([this, x, cache] {
      const std::size_t first = cache == nullptr ? 0 : cache->size();
      const Tensor q = rotary(q_proj_(x), config_.head_width, config_.theta, first);
      const Tensor k = rotary(k_proj_(x), config_.head_width, config_.theta, first);
      const Tensor v = v_proj_(x);
      const AttentionOptions options{.heads = config_.heads,
                                     .key_value_heads = config_.key_value_heads,
                                     .dropout = training() ? config_.attention_dropout : 0};
      return o_proj_(cache == nullptr ? causal_attention(q, k, v, options)
                                      : cache->attend(layer_, q, k, v, options));
    });
  }

 private:
  Linear& add_projection(const char* name, std::size_t in, std::size_t out) {
    return add_module(name, projection(config_, in, out, config_.attention_bias));
  }

  const LlamaConfig& config_;
  std::size_t layer_;
  std::size_t query_width_ = config_.heads * config_.head_width;
  std::size_t key_width_ = config_.key_value_heads * config_.head_width;
  Linear& q_proj_ = add_projection("q_proj", config_.width, query_width_);
  Linear& k_proj_ = add_projection("k_proj", config_.width, key_width_);
  Linear& v_proj_ = add_projection("v_proj", config_.width, key_width_);
  Linear& o_proj_ = add_projection("o_proj", query_width_, config_.width);
};

class Mlp : public Module {
 public:
  explicit Mlp(const LlamaConfig& config)
      : gate_proj_(add_module("gate_proj",
                              projection(config, config.width, config.inner, config.mlp_bias))),
        up_proj_(
            add_module("up_proj", projection(config, config.width, config.inner, config.mlp_bias))),
        down_proj_(add_module("down_proj",
                              projection(config, config.inner, config.width, config.mlp_bias))) {}

  Tensor forward(const Tensor& x) override {
    const Tensor gate = gate_proj_(x);
    const Tensor up = up_proj_(x);
    return down_proj_.call(
        [this, gate, up] { return swiglu_linear(gate, up, down_proj_.weight, down_proj_.bias); });
  }

 private:
  Linear& gate_proj_;
  Linear& up_proj_;
  Linear& down_proj_;
};

class Block : public Module {
 public:
  Block(const LlamaConfig& config, std::size_t layer)
      : attention_(add_module<Attention>("self_attn", config, layer)),
        mlp_(add_module<Mlp>("mlp", config)),
        attention_norm_(add_module<RMSNorm>("input_layernorm", config.width, config.epsilon)),
        mlp_norm_(add_module<RMSNorm>("post_attention_layernorm", config.width, config.epsilon)) {}

  Tensor apply(const Tensor& x, KeyValueCache* cache) {
    return call([this, x, cache] {
      const Tensor mixed = x + attention_.attend(attention_norm_(x), cache);
      return mixed + mlp_(mlp_norm_(mixed));
    });
  }

 private:
  Attention& attention_;
  Mlp& mlp_;
  RMSNorm& attention_norm_;
  RMSNorm& mlp_norm_;
};

/// All but the head.
class Transformer : public Module {
 public:
  explicit Transformer(const LlamaConfig& config)
      : embed_tokens_(add_module<Embedding>("embed_tokens", config.vocabulary, config.width)),
        layers_(add_module<ModuleList>("layers")),
        norm_(add_module<RMSNorm>("norm", config.width, config.epsilon)) {
    start_normal(embed_tokens_, config.init_deviation);
    for (std::size_t layer = 0; layer < config.layers; ++layer) {
      blocks_.push_back(&layers_.add<Block>(config, layer));
    }
  }

  const Parameter& token_table() const { return embed_tokens_.weight; }
  const ModuleList& blocks() const { return layers_; }

  Tensor apply(const Tensor& ids, KeyValueCache* cache) {
    return call([this, ids, cache] {
      Tensor x = embed_tokens_(ids);
      for (Block* block : blocks_) {
        x = block->apply(x, cache);
      }
      return norm_(x);
    });
  }

 private:
  Embedding& embed_tokens_;
  ModuleList& layers_;
  RMSNorm& norm_;
  std::vector<Block*> blocks_;
};

}  // namespace detail::llama

class Llama final : public LanguageModel {
 public:
  using Config = LlamaConfig;

  explicit Llama(const Config& config) : config_(detail::resolved(config)) {
    detail::start_normal(head_, config.init_deviation);
    if (config.tied_head) {
      head_.weight = body_.token_table();
    }
  }

  /// With `key_value_heads` and `head_width` filled in.
  const Config& config() const { return config_; }
  std::size_t vocabulary() const override { return config_.vocabulary; }
  std::size_t positions() const override { return config_.positions; }

 private:
  Tensor hidden_states(const Tensor& ids, KeyValueCache* cache) override {
    return body_.apply(ids, cache);
  }
  Linear& head() override { return head_; }
  const ModuleList& blocks() const override { return body_.blocks(); }

  Config config_;
  detail::llama::Transformer& body_ = add_module<detail::llama::Transformer>("model", config_);
  Linear& head_ = add_module<Linear>("lm_head", config_.width, config_.vocabulary, false);
};

}  // namespace lockstep
