#pragma once

// Qwen3.5's text model. Most layers are gated delta nets, and the rest have gated attention.

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/kernels/args/recurrence.hpp"
#include "lockstep/models/delta_rule.hpp"
#include "lockstep/models/lineage.hpp"
#include "lockstep/models/llama_parts.hpp"

namespace lockstep::detail::qwen3_5 {

struct DeltaSizes {
  DeltaSizes(const ConfigFields& fields, std::size_t count) {
    fields.read("linear_conv_kernel_dim", taps);
    fields.read("linear_num_key_heads", key_heads);
    fields.read("linear_num_value_heads", value_heads);
    fields.read("linear_key_head_dim", key_width);
    fields.read("linear_value_head_dim", value_width);
    if (value_heads % key_heads != 0) {
      fields.refuse("linear_num_value_heads", "it must be a multiple of linear_num_key_heads");
    }
    std::size_t period = 4;
    fields.read("full_attention_interval", period);
    layers = layers_of_type(fields, "linear_attention", count,
                            [&](std::size_t layer) { return (layer + 1) % period != 0; });
  }

  std::size_t keys() const { return key_heads * key_width; }
  std::size_t values() const { return value_heads * value_width; }

  std::size_t taps = 4;
  std::size_t key_heads = 16;
  std::size_t value_heads = 32;
  std::size_t key_width = 128;
  std::size_t value_width = 128;
  std::vector<bool> layers;
};

class DeltaNet : public DecoderLayer {
 public:
  DeltaNet(const LlamaConfig& config, const DeltaSizes& sizes)
      : sizes_(sizes),
        step_bias_(add_parameter("dt_bias", Parameter({sizes.value_heads}, Init::constant(1)))),
        log_rate_(add_parameter("A_log", Parameter({sizes.value_heads}, Init::uniform(0, 2.77)))),
        conv_(add_module<ShortConvolution>("conv1d", 2 * sizes.keys() + sizes.values(), sizes.taps,
                                           false)),
        norm_(add_module<RMSNorm>("norm", sizes.value_width, config.epsilon)),
        out_(add_module<Projection>("out_proj", sizes.values(), config.width, false,
                                    config.init_deviation)),
        joined_(add_input("in_proj_qkv", config, 2 * sizes.keys() + sizes.values())),
        gate_(add_input("in_proj_z", config, sizes.values())),
        beta_(add_input("in_proj_b", config, sizes.value_heads)),
        step_(add_input("in_proj_a", config, sizes.value_heads)) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const std::size_t keys = sizes_.keys();
    const Tensor all = silu(conv_.convolve(joined_(x), places));
    const Tensor rate = exp(log_rate_);
    const DeltaInputs inputs{
        .queries = with_length(slice(all, 2, 0, keys),
                               1 / std::sqrt(static_cast<double>(sizes_.key_width))),
        .keys = with_length(slice(all, 2, keys, 2 * keys), 1),
        .values = slice(all, 2, 2 * keys, all.size(2)),
        .decays = exp(-(step_size(step_(x) + step_bias_) * rate)),
        .betas = sigmoid(beta_(x))};
    const Tensor read = places.needed(delta_rule(inputs, sizes_.key_heads, places));
    const Tensor gate = gate_(places.needed(x));
    return out_(
        Activated{Activation::silu, gate, llama::each_head(&norm_, read, sizes_.value_width)});
  }

 private:
  Projection& add_input(const char* name, const LlamaConfig& config, std::size_t outputs) {
    return add_module<Projection>(name, config.width, outputs, false, config.init_deviation);
  }

  /// The softplus, in a form that cannot overflow.
  static Tensor step_size(const Tensor& x) {
    const Tensor positive = relu(x);
    return positive + log(exp(-abs(x)) + 1);
  }

  /// Scales each head to that Euclidean length.
  Tensor with_length(const Tensor& x, double length) const {
    const auto width = static_cast<double>(sizes_.key_width);
    return llama::fixed_norm(x, sizes_.key_width, 1e-6 / width, length / std::sqrt(width));
  }

  DeltaSizes sizes_;
  Parameter& step_bias_;
  Parameter& log_rate_;
  ShortConvolution& conv_;
  Module& norm_;
  Projection& out_;
  Projection& joined_;
  Projection& gate_;
  Projection& beta_;
  Projection& step_;
};

/// Each head's query is followed by a gate for its output.
class GatedAttention : public DecoderLayer {
 public:
  GatedAttention(const LlamaConfig& config, Rotary rotary)
      : config_(config),
        q_(add_input("q_proj", 2 * config.heads)),
        k_(add_input("k_proj", config.key_value_heads)),
        v_(add_input("v_proj", config.key_value_heads)),
        out_(add_module<Projection>("o_proj", config.heads * config.head_width, config.width,
                                    config.attention_bias, config.init_deviation)),
        q_norm_(add_module("q_norm", llama::norm(config, config.head_width))),
        k_norm_(add_module("k_norm", llama::norm(config, config.head_width))),
        rotate_(std::move(rotary)) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const std::size_t width = config_.head_width;
    const Tensor both = q_(places.needed(x));
    const Shape shape = with_last(both.shape(), both.size(2) / 2);
    const Tensor heads = reshape(both, {both.numel() / width / 2, 2 * width});
    const Tensor q = rotate_(reshape(q_norm_(slice(heads, 1, 0, width)), shape), places);
    const Tensor k = rotate_(llama::each_head(&k_norm_, k_(x), width), places);
    const AttentionOptions options{.heads = config_.heads,
                                   .key_value_heads = config_.key_value_heads,
                                   .dropout = training() ? config_.attention_dropout : 0};
    const Tensor read = places.attend(q, k, v_(x), options);
    return out_(read * sigmoid(reshape(slice(heads, 1, width, 2 * width), shape)));
  }

 private:
  Projection& add_input(const char* name, std::size_t heads) {
    return add_module<Projection>(name, config_.width, heads * config_.head_width,
                                  config_.attention_bias, config_.init_deviation);
  }

  LlamaConfig config_;
  Projection& q_;
  Projection& k_;
  Projection& v_;
  Projection& out_;
  Module& q_norm_;
  Module& k_norm_;
  Rotary rotate_;
};

/// Text has the same position on all three axes of M-RoPE, so its sections change nothing.
inline std::size_t pairs_of(const ConfigFields& fields, const LlamaConfig& config) {
  return rotary_pairs(fields, config.head_width, 0.25);
}

inline ModelConfig read(const ConfigFields& fields) {
  LlamaConfig config = read_sizes(fields, {.vocabulary = 248320,
                                           .positions = 32768,
                                           .heads = 16,
                                           .key_value_heads = 4,
                                           .head_width = 256,
                                           .inner = 12288,
                                           .offset_norms = true});
  fields.read("attention_bias", config.attention_bias);
  read_positions(fields, config);
  return config;
}

inline void parts(DecoderParts& into, const ModelConfig& any, const ConfigFields& fields) {
  const auto& config = std::get<LlamaConfig>(any);
  const DeltaSizes delta(fields, config.layers);
  const Rotary rotary(
      scaled_frequencies(2 * pairs_of(fields, config), config.theta, config.scaling),
      config.head_width, config.scaling.amplitude);
  into.attention = {[=](std::size_t layer) -> std::shared_ptr<DecoderLayer> {
    if (delta.layers[layer]) {
      return std::make_shared<DeltaNet>(config, delta);
    }
    return std::make_shared<GatedAttention>(config, rotary);
  }};
  into.block = [delta](const DecoderParts& from, std::size_t layer) {
    return std::make_shared<llama::Block>(
        from, layer,
        llama::BlockChanges{.attention = delta.layers[layer] ? "linear_attn" : "self_attn"});
  };
  const auto recurrent =
      static_cast<std::size_t>(std::count(delta.layers.begin(), delta.layers.end(), true));
  into.cached_per_token =
      recurrent * (3 * delta.keys() + 2 * delta.values() + 2 * delta.value_heads) +
      (config.layers - recurrent) * 2 * config.key_value_heads * config.head_width;
  into.cached_per_sequence =
      recurrent * delta.value_heads * delta.key_width * round_up(delta.value_width, delta_block);
}

/// The layer that drafts further tokens, and a vision model that the config does not mention.
inline bool is_unused(const std::string& tensor, const ModelConfig& /*config*/,
                      const ConfigFields& /*fields*/) {
  return tensor.starts_with("mtp.") || tensor.starts_with("model.visual.");
}

inline constexpr Family family{.model_type = "qwen3_5_text",
                               .name = "Qwen3.5",
                               .classes = {"Qwen3_5ForCausalLM", "Qwen3_5TextModel"},
                               .read = read,
                               .parts = parts,
                               .gguf = {.name = "qwen35"},
                               .files = {.wrapper_type = "qwen3_5",
                                         .wrapper_class = "Qwen3_5ForConditionalGeneration",
                                         .is_unused = is_unused}};

}  // namespace lockstep::detail::qwen3_5
