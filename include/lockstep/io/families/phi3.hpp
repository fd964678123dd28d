#pragma once

// Phi-3 and Phi-4-mini: Llama with joined projections, and rotary positions on a part of each head.

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/kernels/math.hpp"
#include "lockstep/models/llama_parts.hpp"

namespace lockstep::detail::phi3 {

/// Past the original context, LongRoPE gives other frequencies to a whole sequence, so a token's
/// keys would depend on what follows it. The model therefore ends there.
struct Positions {
  Positions(const ConfigFields& fields, const LlamaConfig& config) {
    const ConfigFields rope = rotary_fields(fields);
    fields.read("rope_theta", theta);
    rope.read("rope_theta", theta);
    fields.read("max_position_embeddings", most);
    const std::size_t head_width = config.width / config.heads;
    divisors.assign(rotary_pairs(fields, head_width, 1), 1);
    const char* const key = rope["rope_type"].is_null() ? "type" : "rope_type";
    if (!rope.is_one_of(key, {"longrope", "su", "yarn"})) {
      rope.require(key, {"default"}, "the supported kinds are default and longrope");
      return;
    }
    if (rope.numbers("short_factor").size() != divisors.size() ||
        std::ranges::count(rope.numbers("short_factor"), 0) != 0) {
      rope.refuse("short_factor", concat("it must list ", divisors.size(), " numbers above 0"));
    }
    divisors = rope.numbers("short_factor");
    std::size_t original = 4096;
    fields.read("original_max_position_embeddings", original);
    const auto context = static_cast<double>(original);
    const double factor = rope.number_or("factor", static_cast<double>(most) / context);
    amplitude = rope.number_or(
        "attention_factor",
        factor <= 1 ? 1 : std::sqrt(1 + portable::log(factor) / portable::log(context)));
    most = std::min(most, original);
  }

  Rotary rotary(std::size_t head_width) const {
    std::vector<double> frequencies = scaled_frequencies(2 * divisors.size(), theta, {});
    for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
      frequencies[pair] /= divisors[pair];
    }
    return {frequencies, head_width, amplitude};
  }

  double theta = 1e4;
  std::size_t most = 4096;
  std::vector<double> divisors;  ///< Of each pair's frequency.
  double amplitude = 1;
};

class Attention : public DecoderLayer {
 public:
  Attention(const LlamaConfig& config, Rotary rotary, double dropout)
      : config_(config),
        out_(add_module<Projection>("o_proj", config.width, config.width, false,
                                    config.init_deviation)),
        joined_(add_module<Projection>(
            "qkv_proj", config.width, config.width + 2 * config.key_value_heads * config.head_width,
            false, config.init_deviation)),
        rotate_(std::move(rotary)),
        dropout_(dropout) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor all = joined_(x);
    const std::size_t values = (config_.width + all.size(2)) / 2;
    const Tensor q = rotate_(places.needed(slice(all, 2, 0, config_.width)), places);
    const Tensor k = rotate_(slice(all, 2, config_.width, values), places);
    const Tensor v = slice(all, 2, values, all.size(2));
    const AttentionOptions options{.heads = config_.heads,
                                   .key_value_heads = config_.key_value_heads,
                                   .dropout = training() ? config_.attention_dropout : 0};
    return dropout(out_(places.attend(q, k, v, options, config_.window)), dropout_, training());
  }

 private:
  LlamaConfig config_;
  Projection& out_;
  Projection& joined_;
  Rotary rotate_;
  double dropout_;
};

class Mlp : public Module {
 public:
  Mlp(const LlamaConfig& config, double dropout)
      : joined_(add_module<Projection>("gate_up_proj", config.width, 2 * config.inner, false,
                                       config.init_deviation)),
        down_(add_module<Projection>("down_proj", config.inner, config.width, false,
                                     config.init_deviation)),
        dropout_(dropout) {}

  Tensor forward(const Tensor& x) override {
    const Tensor both = joined_(x);
    const std::size_t inner = both.size(-1) / 2;
    const Tensor gate = slice(both, -1, 0, inner);
    const Activated hidden{Activation::silu, gate, slice(both, -1, inner, 2 * inner)};
    return dropout(down_(hidden), dropout_, training());
  }

 private:
  Projection& joined_;
  Projection& down_;
  double dropout_;
};

inline ModelConfig read(const ConfigFields& fields) {
  LlamaConfig config = read_sizes(
      fields,
      {.vocabulary = 32064, .width = 3072, .inner = 8192, .epsilon = 1e-5, .padding_token = 32000});
  fields.require("head_dim", {config.width / config.heads},
                 "it must be hidden_size / num_attention_heads");
  const Positions positions(fields, config);
  config.positions = positions.most;
  config.theta = positions.theta;
  read_common_window(fields, config, 0);
  return config;
}

inline void parts(DecoderParts& into, const ModelConfig& any, const ConfigFields& fields) {
  const auto& config = std::get<LlamaConfig>(any);
  const double dropout = fields.number_or("resid_pdrop", 0);
  if (dropout > 1) {
    fields.refuse("resid_pdrop", "it must be a probability from 0 to 1");
  }
  const Rotary rotary = Positions(fields, config).rotary(config.head_width);
  into.attention = {
      [=](std::size_t /*layer*/) { return std::make_shared<Attention>(config, rotary, dropout); }};
  into.mlp = {[=](std::size_t /*layer*/) { return std::make_shared<Mlp>(config, dropout); }};
}

inline constexpr Family family{.model_type = "phi3",
                               .name = "Phi-3",
                               .classes = {"Phi3ForCausalLM", "Phi3Model"},
                               .read = read,
                               .parts = parts,
                               .gguf = {.name = "phi3"}};

}  // namespace lockstep::detail::phi3
