#pragma once

// Gemma 4's blocks. Each may have an embedding of its own, and the last ones may borrow the keys
// and values of earlier ones. Both travel in further columns beside the hidden state, so a block
// still reads only the one before it, and pipelines and recomputation need to know nothing of them:
//
//   | hidden state | the embeddings of this block and the later ones | lent keys and values |

#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "lockstep/models/llama_parts.hpp"
#include "lockstep/nn/experts.hpp"

namespace lockstep::detail::gemma4 {

struct Layer {
  std::size_t head_width = 0;
  std::size_t key_value_heads = 0;
  std::size_t inner = 0;
  std::size_t window = 0;
  std::vector<double> frequencies{};
  bool keys_are_values = false;  ///< Before their norms.
  bool lends = false;
  std::optional<std::size_t> borrowed{};  ///< Where its keys start among the lent columns.

  std::size_t keys() const { return key_value_heads * head_width; }
};

struct Sizes {
  LlamaConfig config;
  std::vector<Layer> layers{};
  std::size_t own_width = 256;  ///< Of each block's own embedding, or 0.
  std::size_t own_vocabulary = 262144;
  std::optional<ExpertOptions> experts{};
};

class BlockEmbeddings : public InputLayer {
 public:
  explicit BlockEmbeddings(const Sizes& sizes)
      : width_(sizes.own_width),
        table_(add_module<TokenTable>("embed_tokens_per_layer", sizes.own_vocabulary,
                                      sizes.layers.size() * width_, sizes.config.padding_token)),
        project_(add_module<Projection>("per_layer_model_projection", sizes.config.width,
                                        sizes.layers.size() * width_, false,
                                        sizes.config.init_deviation)),
        norm_(add_module<RMSNorm>("per_layer_projection_norm", width_, sizes.config.epsilon)) {
    start_normal(table_, sizes.config.init_deviation);
  }

  Tensor extend(const Tensor& ids, const Tensor& x) override {
    const Tensor looked_up = table_(ids) * std::sqrt(static_cast<double>(width_));
    const Tensor projected = project_(x) / std::sqrt(static_cast<double>(x.size(2)));
    const Tensor own = (llama::each_head(&norm_, projected, width_) + looked_up) * std::sqrt(0.5);
    return lockstep::concat({x, own}, 2);
  }

 private:
  std::size_t width_;
  TokenTable& table_;
  Projection& project_;
  Module& norm_;
};

class Attention : public Module {
 public:
  Attention(const LlamaConfig& config, const Layer& layer)
      : config_(config),
        layer_(layer),
        q_(add_input("q_proj", config.heads)),
        k_(layer.borrowed ? nullptr : &add_input("k_proj", layer.key_value_heads)),
        v_(layer.borrowed || layer.keys_are_values ? nullptr
                                                   : &add_input("v_proj", layer.key_value_heads)),
        out_(add_module<Projection>("o_proj", config.heads * layer.head_width, config.width,
                                    config.attention_bias, config.init_deviation)),
        q_norm_(add_module<RMSNorm>("q_norm", layer.head_width, config.epsilon)),
        k_norm_(layer.borrowed ? nullptr
                               : &add_module<RMSNorm>("k_norm", layer.head_width, config.epsilon)),
        rotate_(layer.frequencies, layer.head_width) {}

  /// `lent` has the keys and values that earlier layers have lent, and gains this one's if it
  /// lends.
  Tensor attend(const Tensor& x, const TokenPlaces& places, Tensor& lent) {
    const std::size_t width = layer_.head_width;
    const Tensor q = rotate_(llama::each_head(&q_norm_, q_(places.needed(x)), width), places);
    Tensor k;
    Tensor v;
    if (const std::optional<std::size_t> start = layer_.borrowed) {
      k = slice(lent, 2, *start, *start + layer_.keys());
      v = slice(lent, 2, *start + layer_.keys(), *start + 2 * layer_.keys());
    } else {
      const Tensor raw = (*k_)(x);
      k = rotate_(llama::each_head(k_norm_, raw, width), places);
      v = llama::fixed_norm(v_ != nullptr ? (*v_)(x) : raw, width, config_.epsilon, 1);
    }
    if (layer_.lends) {
      lent = lockstep::concat({lent, k, v}, 2);
    }
    const AttentionOptions options{.heads = config_.heads,
                                   .key_value_heads = layer_.key_value_heads,
                                   .dropout = training() ? config_.attention_dropout : 0,
                                   .scale = 1};
    return out_(places.attend(q, k, v, options, layer_.window));
  }

 private:
  Projection& add_input(const char* name, std::size_t heads) {
    return add_module<Projection>(name, config_.width, heads * layer_.head_width,
                                  config_.attention_bias, config_.init_deviation);
  }

  LlamaConfig config_;
  Layer layer_;
  Projection& q_;
  Projection* k_;
  Projection* v_;
  Projection& out_;
  Module& q_norm_;
  Module* k_norm_;
  Rotary rotate_;
};

/// The experts beside a block's MLP, which is their shared expert. Its members belong to the block.
class SparseBranch : public Module {
 public:
  SparseBranch(const ExpertOptions& options, double epsilon)
      : top_k_(options.top_k),
        epsilon_(epsilon),
        scale_(add_parameter("router.scale", Parameter({options.width}, Init::constant(1)))),
        expert_scale_(add_parameter("router.per_expert_scale",
                                    Parameter({options.experts}, Init::constant(1)))),
        router_(add_module<Router>("router.proj", options.width, options.experts,
                                   Init::normal(0, options.init_deviation))),
        experts_(add_module<Experts>("experts", options, Activation::gelu_tanh)),
        after_mlp_(add_module<RMSNorm>("post_feedforward_layernorm_1", options.width, epsilon)),
        after_(add_module<RMSNorm>("post_feedforward_layernorm_2", options.width, epsilon)),
        before_(add_module<RMSNorm>("pre_feedforward_layernorm_2", options.width, epsilon)) {}

  Tensor beside(const Tensor& of_mlp, const Tensor& x) {
    const Tensor rows = reshape(x, {x.numel() / x.size(2), x.size(2)});
    const Tensor normed =
        rms_norm(rows, scale_, epsilon_) / std::sqrt(static_cast<double>(x.size(2)));
    Routing routing(router_(normed), top_k_, true);
    const Tensor scales = embedding(Tensor({routing.chosen.size()}, routing.chosen),
                                    reshape(expert_scale_, {expert_scale_.numel(), 1}));
    routing.weights = routing.weights * reshape(scales, routing.weights.shape());
    const Tensor mixed = after_(experts_.mix(before_(rows), routing));
    const Tensor shaped = reshape(mixed, x.shape());
    return after_mlp_(of_mlp) + shaped;
  }

 private:
  std::size_t top_k_;
  double epsilon_;
  Parameter& scale_;
  Parameter& expert_scale_;
  Module& router_;
  Experts& experts_;
  Module& after_mlp_;
  Module& after_;
  Module& before_;
};

class Block : public DecoderLayer {
 public:
  Block(const DecoderParts& parts, const Sizes& sizes, std::size_t layer)
      : width_(parts.width),
        own_width_(sizes.own_width),
        later_(parts.layers - 1 - layer),
        scalar_(add_parameter("layer_scalar", Parameter({1}, Init::constant(1)))),
        attention_(add_module<Attention>("self_attn", sizes.config, sizes.layers[layer])),
        mlp_(add_module("mlp", parts.mlp.make(layer))),
        before_attention_(add_module("input_layernorm", parts.norm(width_))),
        after_attention_(add_module("post_attention_layernorm", parts.norm(width_))),
        before_mlp_(add_module("pre_feedforward_layernorm", parts.norm(width_))),
        after_mlp_(add_module("post_feedforward_layernorm", parts.norm(width_))) {
    scalar_.freeze();
    if (own_width_ != 0) {
      own_gate_ = &add_module<Projection>("per_layer_input_gate", width_, own_width_, false,
                                          parts.init_deviation);
      own_out_ = &add_module<Projection>("per_layer_projection", own_width_, width_, false,
                                         parts.init_deviation);
      after_own_ = &add_module("post_per_layer_input_norm", parts.norm(width_));
    }
    if (sizes.experts) {
      sparse_ = &add_module<SparseBranch>("", *sizes.experts, sizes.config.epsilon);
    }
  }

  Tensor forward(const Tensor& stream, const TokenPlaces& places) override {
    const std::size_t after_own = width_ + own_width_;
    const std::size_t first_lent = after_own + later_ * own_width_;
    Tensor lent = slice(stream, 2, first_lent, stream.size(2));
    Tensor x = slice(stream, 2, 0, width_);
    const Tensor attended = after_attention_(attention_.attend(before_attention_(x), places, lent));
    x = places.needed(x) + attended;
    const Tensor fed = mlp_(before_mlp_(x));
    x = x + after_mlp_(sparse_ != nullptr ? sparse_->beside(fed, x) : fed);
    if (own_width_ != 0) {
      const Tensor own = places.needed(slice(stream, 2, width_, after_own));
      x = x + (*after_own_)((*own_out_)(Activated{Activation::gelu_tanh, (*own_gate_)(x), own}));
    }
    x = x * scalar_.detach();
    return later_ == 0 ? x
                       : lockstep::concat({x, slice(stream, 2, after_own, first_lent), lent}, 2);
  }

 private:
  std::size_t width_;
  std::size_t own_width_;
  std::size_t later_;  // The blocks after this.
  Parameter& scalar_;  // It is never trained.
  Attention& attention_;
  Module& mlp_;
  Module& before_attention_;
  Module& after_attention_;
  Module& before_mlp_;
  Module& after_mlp_;
  Projection* own_gate_ = nullptr;
  Projection* own_out_ = nullptr;
  Module* after_own_ = nullptr;
  SparseBranch* sparse_ = nullptr;
};

}  // namespace lockstep::detail::gemma4
