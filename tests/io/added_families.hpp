#pragma once

// Two real families that the library lacks, written as a user would, with public names only.

#include <cstddef>
#include <memory>
#include <variant>
#include <vector>

#include "lockstep/io.hpp"

namespace lockstep::testing::added {

// Arcee is Llama with another MLP.

struct SquaredReluMlp : Module {
  SquaredReluMlp(std::size_t width, std::size_t inner, bool bias)
      : up(add_module<Linear>("up_proj", width, inner, bias)),
        down(add_module<Linear>("down_proj", inner, width, bias)) {}

  Tensor forward(const Tensor& x) override {
    const Tensor hidden = relu(up(x));
    return down(hidden * hidden);
  }

  Linear& up;
  Linear& down;
};

inline ModelConfig read_arcee(const ConfigFields& fields) {
  fields.require("hidden_act", {"relu2"}, "only relu2 is supported");
  LlamaConfig config = read_decoder(fields, {.positions = 4096,
                                             .width = 2560,
                                             .inner = 18432,
                                             .epsilon = 1e-5,
                                             .gate = LlamaConfig::Gate::custom});
  fields.read("attention_bias", config.attention_bias);
  return config;
}

inline void arcee_parts(DecoderParts& parts, const ModelConfig& config,
                        const ConfigFields& fields) {
  bool bias = false;
  fields.read("mlp_bias", bias);
  const auto make = [sizes = std::get<LlamaConfig>(config), bias](std::size_t /*layer*/) {
    return std::make_shared<SquaredReluMlp>(sizes.width, sizes.inner, bias);
  };
  parts.mlp = {make, SplitRule{.by_column = {"up_proj"}, .by_row = "down_proj"}};
}

inline constexpr Family arcee{.model_type = "arcee",
                              .name = "Arcee",
                              .classes = {"ArceeForCausalLM"},
                              .read = read_arcee,
                              .parts = arcee_parts};

// OLMo 2 has its own block, with norms after each branch. Its attention normalizes all heads
// together, so it cannot be split.

struct OlmoAttention : DecoderLayer {
  explicit OlmoAttention(const LlamaConfig& sizes) : config(sizes) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor queries = rotate(q_norm(q(x)), places);
    const Tensor keys = rotate(k_norm(k(x)), places);
    return out(places.attend(queries, keys, v(x),
                             {.heads = config.heads,
                              .key_value_heads = config.key_value_heads,
                              .dropout = training() ? config.attention_dropout : 0}));
  }

  LlamaConfig config;
  std::size_t query_width = config.heads * config.head_width;
  std::size_t key_width = config.key_value_heads * config.head_width;
  Linear& q = add_module<Linear>("q_proj", config.width, query_width, false);
  Linear& k = add_module<Linear>("k_proj", config.width, key_width, false);
  Linear& v = add_module<Linear>("v_proj", config.width, key_width, false);
  Linear& out = add_module<Linear>("o_proj", query_width, config.width, false);
  RMSNorm& q_norm = add_module<RMSNorm>("q_norm", query_width, config.epsilon);
  RMSNorm& k_norm = add_module<RMSNorm>("k_norm", key_width, config.epsilon);
  Rotary rotate{config.head_width, config.theta, config.scaling};
};

struct OlmoBlock : DecoderLayer {
  OlmoBlock(const DecoderParts& parts, std::size_t layer)
      : attention(add_module("self_attn", parts.attention.make(layer))),
        mlp(add_module("mlp", parts.mlp.make(layer))),
        norm_1(add_module("post_attention_layernorm", parts.norm(parts.width))),
        norm_2(add_module("post_feedforward_layernorm", parts.norm(parts.width))) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor h = x + norm_1(attention(x, places));
    return h + norm_2(mlp(h));
  }

  DecoderLayer& attention;
  Module& mlp;
  Module& norm_1;
  Module& norm_2;
};

inline ModelConfig read_olmo2(const ConfigFields& fields) {
  fields.require("attention_bias", {false}, "biases are not supported");
  return read_decoder(fields, {.vocabulary = 50304, .epsilon = 1e-5, .padding_token = 1});
}

inline void olmo2_parts(DecoderParts& parts, const ModelConfig& config,
                        const ConfigFields& /*fields*/) {
  parts.attention = {[sizes = std::get<LlamaConfig>(config)](std::size_t /*layer*/) {
    return std::make_shared<OlmoAttention>(sizes);
  }};
  parts.block = [](const DecoderParts& from, std::size_t layer) {
    return std::make_shared<OlmoBlock>(from, layer);
  };
}

inline constexpr Family olmo2{.model_type = "olmo2",
                              .name = "OLMo 2",
                              .classes = {"Olmo2ForCausalLM"},
                              .read = read_olmo2,
                              .parts = olmo2_parts};

inline std::vector<Family> both() {
  return {arcee, olmo2};
}

}  // namespace lockstep::testing::added
