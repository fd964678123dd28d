#pragma once

// Gemma 4's text model, with or without experts.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "lockstep/io/hugging_face/expert_fields.hpp"
#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/models/gemma4_parts.hpp"
#include "lockstep/models/soft_cap.hpp"

namespace lockstep::detail::gemma4 {

/// Under the kind "proportional", only the first pairs of a head turn.
struct Positions {
  Positions(const ConfigFields& fields, bool windowed)
      : theta(windowed ? 1e4 : 1e6), share(windowed ? 1 : 0.25) {
    if (fields["rope_parameters"].is_null()) {
      return;
    }
    const ConfigFields rope =
        fields.inside("rope_parameters").inside(windowed ? "sliding_attention" : "full_attention");
    rope.require("rope_type", {"default", "proportional"},
                 "the supported kinds are default and proportional");
    rope.require("factor", {1}, "Gemma 4's positions are not scaled");
    theta = rope.positive_or("rope_theta", theta);
    share = rope["rope_type"] == "proportional" ? rope.positive_or("partial_rotary_factor", 1) : 1;
    if (share > 1) {
      rope.refuse("partial_rotary_factor", "it must be at most 1");
    }
  }

  std::vector<double> frequencies(std::size_t head_width) const {
    std::vector<double> all = scaled_frequencies(head_width, theta, {});
    std::fill(
        all.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(head_width) / 2),
        all.end(), 0);
    return all;
  }

  double theta;
  double share;
};

inline void read_heads(const ConfigFields& fields, std::size_t number, Layer& layer) {
  if (!fields.has("per_layer_config") && layer.window == 0) {
    layer.head_width = 512;
    fields.read("global_head_dim", layer.head_width);
    if (layer.keys_are_values && !fields["num_global_key_value_heads"].is_null()) {
      fields.read("num_global_key_value_heads", layer.key_value_heads);
    }
  }
  const ConfigFields all = fields.inside("per_layer_config");
  for (const auto& entry : fields["per_layer_config"].items()) {
    if (std::strtoull(entry.key().c_str(), nullptr, 10) != number) {
      continue;
    }
    const ConfigFields own = all.inside(entry.key().c_str());
    own.read("head_dim", layer.head_width);
    own.read("num_key_value_heads", layer.key_value_heads);
    for (const auto& field : entry.value().items()) {
      if (field.key() != "head_dim" && field.key() != "num_key_value_heads") {
        own.refuse(field.key().c_str(),
                   "only head_dim and num_key_value_heads may differ by layer");
      }
    }
  }
}

inline std::size_t first_borrower(const ConfigFields& fields, std::size_t layers) {
  const double borrowers = fields.number_or("num_kv_shared_layers", 0);
  return layers - static_cast<std::size_t>(std::min(borrowers, static_cast<double>(layers)));
}

/// A layer borrows from the last of its kind that has keys and values of its own.
inline void lend_keys(const ConfigFields& fields, std::vector<Layer>& layers) {
  const std::size_t first = first_borrower(fields, layers.size());
  const auto same_kind = [](const Layer& one) {
    return [&one](const Layer& other) { return other.window == one.window; };
  };
  const auto borrowers = layers.begin() + static_cast<std::ptrdiff_t>(first);
  std::size_t columns = 0;
  for (auto lender = layers.begin(); lender != borrowers; ++lender) {
    for (auto layer = borrowers; layer != layers.end(); ++layer) {
      if (same_kind(*lender)(*layer) && std::none_of(lender + 1, borrowers, same_kind(*lender)) &&
          layer->head_width == lender->head_width && layer->keys() == lender->keys()) {
        lender->lends = true;
        layer->borrowed = columns;
      }
    }
    columns += lender->lends ? 2 * lender->keys() : 0;
  }
  for (auto layer = borrowers; layer != layers.end(); ++layer) {
    if (!layer->borrowed) {
      fields.refuse("num_kv_shared_layers",
                    "a shared layer has no earlier one of its kind and size");
    }
    layer->inner *= fields.flag_or("use_double_wide_mlp", false) ? 2 : 1;
  }
}

inline Sizes sizes_of(const ConfigFields& fields, const LlamaConfig& config) {
  Sizes sizes{config};
  for (std::size_t number = 0; number < config.layers; ++number) {
    const bool windowed = config.windowed_layers[number];
    Layer layer{.head_width = config.head_width,
                .key_value_heads = config.key_value_heads,
                .inner = config.inner,
                .window = windowed ? config.window : 0,
                .keys_are_values = !windowed && fields.flag_or("attention_k_eq_v", false)};
    read_heads(fields, number, layer);
    const ConfigCheck check{"Gemma 4"};
    check.size("a layer's head_dim", layer.head_width, 2, ConfigCheck::most_head_width);
    check.multiple("heads", config.heads, "a layer's key_value_heads", layer.key_value_heads);
    check.multiple("a layer's head_dim", layer.head_width, "a rotary pair", 2);
    layer.frequencies = Positions(fields, windowed).frequencies(layer.head_width);
    sizes.layers.push_back(layer);
  }
  lend_keys(fields, sizes.layers);
  if (fields.has("hidden_size_per_layer_input") &&
      fields.number_or("hidden_size_per_layer_input", 0) == 0) {
    sizes.own_width = 0;
  } else {
    fields.read("hidden_size_per_layer_input", sizes.own_width);
    fields.read("vocab_size_per_layer_input", sizes.own_vocabulary);
    if (sizes.own_vocabulary < config.vocabulary) {
      fields.refuse("vocab_size_per_layer_input", "it must be at least vocab_size");
    }
  }
  if (fields.flag_or("enable_moe_block", false)) {
    ExpertOptions options{.inner = config.inner};
    fields.read("moe_intermediate_size", options.inner);
    sizes.experts = read_experts(fields, config, "num_experts", "top_k_experts", options);
  }
  return sizes;
}

inline ModelConfig read(const ConfigFields& fields) {
  fields.require("hidden_activation", {"gelu_pytorch_tanh"}, "only gelu_pytorch_tanh is supported");
  fields.require("use_bidirectional_attention", {"vision"}, "text must have causal attention");
  LlamaConfig config = read_sizes(fields, {.vocabulary = 262144,
                                           .positions = 131072,
                                           .width = 2304,
                                           .layers = 30,
                                           .heads = 8,
                                           .key_value_heads = 4,
                                           .head_width = 256,
                                           .inner = 9216,
                                           .tied_head = true,
                                           .padding_token = 0,
                                           .gate = LlamaConfig::Gate::gelu_tanh,
                                           .output_norms = true,
                                           .scaled_embedding = true,
                                           .window = 512});
  fields.read("attention_bias", config.attention_bias);
  fields.read("sliding_window", config.window);
  read_layer_types(fields, config, [](std::size_t layer) { return (layer + 1) % 6 != 0; });
  // transformers makes the last layer attend in full, whatever the file says.
  config.windowed_layers[std::min(config.layers, config.windowed_layers.size()) - 1] = false;
  config.theta = Positions(fields, false).theta;
  config.window_theta = Positions(fields, true).theta;
  return config;
}

inline void parts(DecoderParts& into, const ModelConfig& any, const ConfigFields& fields) {
  const Sizes sizes = sizes_of(fields, std::get<LlamaConfig>(any));
  if (!fields["final_logit_softcapping"].is_null()) {
    into.logit_cap = soft_cap(fields.positive_or("final_logit_softcapping", 1));
  }
  if (sizes.own_width != 0) {
    into.inputs = [sizes] { return std::make_shared<BlockEmbeddings>(sizes); };
  }
  const auto mlp = [sizes](std::size_t layer) {
    LlamaConfig config = sizes.config;
    config.inner = sizes.layers[layer].inner;
    return std::make_shared<llama::Mlp>(config);
  };
  into.mlp = {mlp, {.by_column = {"gate_proj", "up_proj"}, .by_row = "down_proj"}};
  into.block = [sizes](const DecoderParts& from, std::size_t layer) {
    return std::make_shared<Block>(from, sizes, layer);
  };
  into.cached_per_token = 0;
  for (const Layer& layer : sizes.layers) {
    into.cached_per_token += 2 * layer.keys();
  }
}

/// Published files have weights for the keys and values even of the layers that borrow them.
inline bool is_unused(const std::string& tensor, const ModelConfig& config,
                      const ConfigFields& fields) {
  const std::size_t layers = std::get<LlamaConfig>(config).layers;
  for (std::size_t layer = first_borrower(fields, layers); layer < layers; ++layer) {
    for (const char* start : {"k_", "v_"}) {
      if (tensor.find(concat("layers.", layer, ".self_attn.", start)) != tensor.npos) {
        return true;
      }
    }
  }
  return false;
}

inline constexpr Family family{.model_type = "gemma4_text",
                               .name = "Gemma 4",
                               .classes = {"Gemma4ForCausalLM", "Gemma4TextModel"},
                               .read = read,
                               .parts = parts,
                               .gguf = {.name = "gemma4", .has_windows = true},
                               .files = {.wrapper_type = "gemma4",
                                         .wrapper_class = "Gemma4ForConditionalGeneration",
                                         .stacks_experts = true,
                                         .has_per_layer_config = true,
                                         .is_unused = is_unused}};

}  // namespace lockstep::detail::gemma4
