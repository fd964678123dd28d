#pragma once

// The decoder of Llama (Touvron et al., 2023): RMSNorm, rotary positions, grouped-query attention
// and a gated MLP. Qwen and Gemma are options of it. Its parameters have the names, shapes and
// layouts that transformers gives them.

#include <cmath>
#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/core/entry_point.hpp"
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

class TokenEmbedding : public TokenTable {
 public:
  explicit TokenEmbedding(const LlamaConfig& config)
      : TokenTable(config.vocabulary, config.width, config.padding_token), config_(config) {}

  Tensor forward(const Tensor& ids) override {
    const Tensor rows = TokenTable::forward(ids);
    return config_.scaled_embedding ? rows * std::sqrt(static_cast<double>(config_.width)) : rows;
  }

 private:
  const LlamaConfig& config_;
};

class Attention : public Module {
 public:
  Attention(const LlamaConfig& config, std::size_t layer) : config_(config), layer_(layer) {
    const bool local = config.windowed_layers[layer] && config.window_theta != 0;
    const RotaryScaling scaling = local ? RotaryScaling{} : config.scaling;
    frequencies_ =
        scaled_frequencies(config.head_width, local ? config.window_theta : config.theta, scaling);
    const std::size_t divisor =
        config.score_divisor == 0 ? config.head_width : config.score_divisor;
    amplitude_ = scaling.amplitude;
    scale_ = 1 / std::sqrt(static_cast<double>(divisor));
    if (config.head_norms) {
      q_norm_ = &add_module("q_norm", norm(config, config.head_width));
      k_norm_ = &add_module("k_norm", norm(config, config.head_width));
    }
  }

  void split(const TensorParallel& parallel) {
    ConfigCheck{"tensor parallelism"}.multiple("the key-value heads", config_.key_value_heads,
                                               "the slices", parallel.slices());
    parallel_ = parallel;
    for (LinearSlices* input : {&q_proj_, &k_proj_, &v_proj_}) {
      input->split_by_column(parallel);
    }
    o_proj_.split_by_row(parallel);
  }

  Tensor attend(const Tensor& x, const TokenPlaces& places, const Tensor& first_keys) {
    return call([this, x, places, first_keys] {
      return parallel_.sum(
          {x, gain_of(q_norm_), gain_of(k_norm_)},
          [&](std::size_t slice, const std::vector<Tensor>& inputs) {
            const Tensor q = placed(q_proj_[slice](inputs[0]), inputs[1], places);
            const Tensor k = placed(k_proj_[slice](inputs[0]), inputs[2], places);
            const Tensor v = v_proj_[slice](inputs[0]);
            const std::size_t slices = parallel_.slices();
            const AttentionOptions options{.heads = config_.heads / slices,
                                           .key_value_heads = config_.key_value_heads / slices,
                                           .dropout = training() ? config_.attention_dropout : 0,
                                           .scale = scale_,
                                           .first_keys = first_keys};
            return o_proj_[slice](
                places.cache == nullptr
                    ? causal_attention(q, k, v, options)
                    : places.cache->attend(layer_ * slices + slice, q, k, v, options));
          });
    });
  }

 private:
  Linear& add_input(const char* name, std::size_t out) {
    const bool with_bias = config_.attention_bias || config_.query_key_value_bias;
    return add_module(name, projection(config_, config_.width, out, with_bias));
  }

  /// What a norm of heads multiplies by, if there is one. All the slices share it.
  Tensor gain_of(const Module* head_norm) const {
    if (head_norm == nullptr) {
      return {};
    }
    const Tensor weight = ModuleAccess::own_parameters(*head_norm).front().value;
    return config_.offset_norms ? weight + 1 : weight;
  }

  /// Queries or keys, normalized head by head if there is a `gain`, and then rotated.
  Tensor placed(Tensor x, const Tensor& gain, const TokenPlaces& places) const {
    if (gain.defined()) {
      const std::size_t width = config_.head_width;
      x = reshape(rms_norm(reshape(x, {x.numel() / width, width}), gain, config_.epsilon),
                  x.shape());
    }
    return rotary(x, {frequencies_, places.first(), places.positions, amplitude_});
  }

  const LlamaConfig& config_;
  std::size_t layer_;
  std::vector<double> frequencies_;
  double amplitude_ = 1;
  double scale_ = 1;
  std::size_t query_width_ = config_.heads * config_.head_width;
  std::size_t key_width_ = config_.key_value_heads * config_.head_width;
  TensorParallel parallel_;
  LinearSlices q_proj_{add_input("q_proj", query_width_)};
  LinearSlices k_proj_{add_input("k_proj", key_width_)};
  LinearSlices v_proj_{add_input("v_proj", key_width_)};
  LinearSlices o_proj_{add_module(
      "o_proj", projection(config_, query_width_, config_.width, config_.attention_bias))};
  Module* q_norm_ = nullptr;
  Module* k_norm_ = nullptr;
};

class Mlp : public Module {
 public:
  explicit Mlp(const LlamaConfig& config) : config_(config) {}

  void split(const TensorParallel& parallel) {
    parallel_ = parallel;
    gate_proj_.split_by_column(parallel);
    up_proj_.split_by_column(parallel);
    down_proj_.split_by_row(parallel);
  }

  Tensor forward(const Tensor& x) override {
    const Activation activation =
        config_.gate == LlamaConfig::Gate::silu ? Activation::silu : Activation::gelu_tanh;
    return parallel_.sum({x}, [&](std::size_t slice, const std::vector<Tensor>& inputs) {
      const Tensor gate = gate_proj_[slice](inputs[0]);
      const Tensor up = up_proj_[slice](inputs[0]);
      Linear& down = down_proj_[slice];
      return down.call([&down, gate, up, activation] {
        return gated_linear(gate, up, activation, down.operands());
      });
    });
  }

 private:
  Linear& add_projection(const char* name, std::size_t in, std::size_t out) {
    return add_module(name, projection(config_, in, out, config_.mlp_bias));
  }

  const LlamaConfig& config_;
  TensorParallel parallel_;
  LinearSlices gate_proj_{add_projection("gate_proj", config_.width, config_.inner)};
  LinearSlices up_proj_{add_projection("up_proj", config_.width, config_.inner)};
  LinearSlices down_proj_{add_projection("down_proj", config_.inner, config_.width)};
};

class Block : public Module {
 public:
  Block(const LlamaConfig& config, std::size_t layer)
      : attention_(add_module<Attention>("self_attn", config, layer)),
        mlp_(add_module<Mlp>("mlp", config)) {
    const auto add_norm = [&](const char* name) {
      return &add_module(name, norm(config, config.width));
    };
    before_attention_ = add_norm("input_layernorm");
    // transformers gives this name to whichever norm comes next.
    (config.output_norms ? after_attention_ : before_mlp_) = add_norm("post_attention_layernorm");
    if (config.output_norms) {
      before_mlp_ = add_norm("pre_feedforward_layernorm");
      after_mlp_ = add_norm("post_feedforward_layernorm");
    }
  }

  void split(const TensorParallel& parallel) {
    attention_.split(parallel);
    mlp_.split(parallel);
  }

  Tensor apply(const Tensor& x, const TokenPlaces& places, const Tensor& first_keys) {
    return call([this, x, places, first_keys] {
      const Tensor mixed =
          x + through(after_attention_,
                      attention_.attend(through(before_attention_, x), places, first_keys));
      return mixed + through(after_mlp_, mlp_(through(before_mlp_, mixed)));
    });
  }

 private:
  static Tensor through(Module* layer, const Tensor& x) {
    return layer == nullptr ? x : (*layer)(x);
  }

  Attention& attention_;
  Mlp& mlp_;
  Module* before_attention_ = nullptr;
  Module* after_attention_ = nullptr;
  Module* before_mlp_ = nullptr;
  Module* after_mlp_ = nullptr;
};

/// All but the head.
class Transformer : public Module {
 public:
  explicit Transformer(const LlamaConfig& config)
      : config_(config),
        embed_tokens_(add_module<TokenEmbedding>("embed_tokens", config)),
        layers_(add_module<ModuleList>("layers")),
        norm_(add_module("norm", norm(config, config.width))) {
    start_normal(embed_tokens_, config.init_deviation);
    for (std::size_t layer = 0; layer < config.layers; ++layer) {
      blocks_.push_back(&layers_.add<Block>(config, layer));
    }
  }

  TokenTable& token_table() const { return embed_tokens_; }
  const ModuleList& blocks() const { return layers_; }
  std::vector<Module*> embeddings() const { return {&embed_tokens_}; }
  Module& last_norm() const { return norm_; }

  void split_blocks(const TensorParallel& parallel) {
    for (Block* block : blocks_) {
      block->split(parallel);
    }
  }

  Tensor apply(const Tensor& ids, const TokenPlaces& places, const Chain& chain) {
    return call([this, ids, places, &chain] {
      const Tensor whole = places.first_keys(ids, 0);
      const Tensor windowed =
          config_.windowed_layers.any() ? places.first_keys(ids, config_.window) : whole;
      return chain.run_links(ids, blocks_.size() + 2, [&](std::size_t link, const Tensor& x) {
        if (link == 0 || link > blocks_.size()) {
          return link == 0 ? embed_tokens_(x) : norm_(x);
        }
        const std::size_t layer = link - 1;
        return blocks_[layer]->apply(x, places, config_.windowed_layers[layer] ? windowed : whole);
      });
    });
  }

 private:
  const LlamaConfig& config_;
  TokenTable& embed_tokens_;
  ModuleList& layers_;
  Module& norm_;
  std::vector<Block*> blocks_;
};

}  // namespace detail::llama

class Llama final : public LanguageModel {
 public:
  using Config = LlamaConfig;

  explicit Llama(const Config& config) : config_(detail::resolved(config)) {
    detail::start_normal(head_, config.init_deviation);
    if (config.tied_head) {
      head_.weight = body_.token_table().weight;
    }
  }

  /// With `key_value_heads` and `head_width` filled in.
  const Config& config() const { return config_; }
  std::size_t vocabulary() const override { return config_.vocabulary; }
  std::size_t positions() const override { return config_.positions; }

 private:
  LOCKSTEP_ENTRY_POINT Tensor hidden_states(const Tensor& ids, KeyValueCache* cache) override {
    return body_.apply(ids, {.cache = cache}, *this);
  }
  LOCKSTEP_ENTRY_POINT Tensor packed_hidden_states(const Tensor& ids,
                                                   const Tensor& places) override {
    return body_.apply(ids, {.positions = places}, *this);
  }
  Linear& head() override { return head_; }
  const ModuleList& blocks() const override { return body_.blocks(); }
  detail::TokenTable& token_table() override { return body_.token_table(); }
  LOCKSTEP_ENTRY_POINT void split_blocks(const TensorParallel& parallel) override {
    body_.split_blocks(parallel);
  }
  Links chain_links() override { return decoder_links(body_.embeddings(), body_.last_norm()); }

  Config config_;
  detail::llama::Transformer& body_ = add_module<detail::llama::Transformer>("model", config_);
  Linear& head_ = add_module<Linear>("lm_head", config_.width, config_.vocabulary, false);
};

}  // namespace lockstep
