#pragma once

// config.json, as transformers reads and writes it. A field that changes the arithmetic is either
// honoured or refused by name.

#include <array>
#include <filesystem>
#include <string>
#include <utility>
#include <variant>

#include "lockstep/io/config_fields.hpp"
#include "lockstep/models/gpt2_config.hpp"
#include "lockstep/models/llama_config.hpp"

namespace lockstep {

using ModelConfig = std::variant<GPT2Config, LlamaConfig>;

namespace detail {

/// Calls `visit(key, field)` for the fields that config.json holds just as they are.
template <class Visit>
void for_each_field(GPT2Config& config, const Visit& visit) {
  visit("vocab_size", config.vocabulary);
  visit("n_positions", config.positions);
  visit("n_embd", config.width);
  visit("n_layer", config.layers);
  visit("n_head", config.heads);
  visit("n_inner", config.inner);
  visit("layer_norm_epsilon", config.epsilon);
  visit("embd_pdrop", config.embedding_dropout);
  visit("attn_pdrop", config.attention_dropout);
  visit("resid_pdrop", config.residual_dropout);
  visit("tie_word_embeddings", config.tied_head);
  visit("scale_attn_weights", config.scale_attention);
  visit("scale_attn_by_inverse_layer_idx", config.scale_by_layer);
  visit("initializer_range", config.init_deviation);
}

template <class Visit>
void for_each_field(LlamaConfig& config, const Visit& visit) {
  visit("vocab_size", config.vocabulary);
  visit("max_position_embeddings", config.positions);
  visit("hidden_size", config.width);
  visit("num_hidden_layers", config.layers);
  visit("num_attention_heads", config.heads);
  visit("num_key_value_heads", config.key_value_heads);
  visit("head_dim", config.head_width);
  visit("intermediate_size", config.inner);
  visit("rms_norm_eps", config.epsilon);
  visit("rope_theta", config.theta);
  visit("attention_dropout", config.attention_dropout);
  visit("attention_bias", config.attention_bias);
  visit("mlp_bias", config.mlp_bias);
  visit("tie_word_embeddings", config.tied_head);
  visit("initializer_range", config.init_deviation);
}

/// Other names for GPT-2's sizes. In transformers they win over the usual ones.
inline constexpr std::array<std::pair<const char*, std::size_t GPT2Config::*>, 4> gpt2_aliases{{
    {"max_position_embeddings", &GPT2Config::positions},
    {"hidden_size", &GPT2Config::width},
    {"num_hidden_layers", &GPT2Config::layers},
    {"num_attention_heads", &GPT2Config::heads},
}};

inline Json list_of(const char* only) {
  return Json::array({only});
}

inline GPT2Config parse_gpt2(const ConfigFields& fields) {
  fields.require("architectures", {list_of("GPT2LMHeadModel"), list_of("GPT2Model")},
                 "only the language model, GPT2LMHeadModel, is supported");
  GPT2Config config{.embedding_dropout = 0.1, .attention_dropout = 0.1, .residual_dropout = 0.1};
  for_each_field(config, [&](const char* key, auto& field) { fields.read(key, field); });
  for (const auto& [key, field] : gpt2_aliases) {
    fields.read(key, config.*field);
  }
  if (fields.is_one_of("activation_function", {"gelu", "gelu_python"})) {
    config.gelu = Gelu::erf;
  } else {
    fields.require("activation_function",
                   {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast"},
                   "only gelu_new and gelu are supported");
  }
  return config;
}

inline LlamaConfig parse_llama(const ConfigFields& fields) {
  fields.require("architectures",
                 {list_of("LlamaForCausalLM"), list_of("LLaMAForCausalLM"), list_of("LlamaModel")},
                 "only the language model, LlamaForCausalLM, is supported");
  fields.require("hidden_act", {"silu", "swish"}, "only silu is supported");
  fields.require("rope_interleaved", {false}, "interleaved rotary pairs are not supported");
  fields.require("partial_rotary_factor", {1}, "only whole heads are rotated");
  LlamaConfig config;
  for_each_field(config, [&](const char* key, auto& field) { fields.read(key, field); });
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const ConfigFields rope = fields.inside(key);
    rope.require("rope_type", {"default"}, "scaled rotary positions are not supported");
    rope.require("type", {"default"}, "scaled rotary positions are not supported");
    rope.require("factor", {1}, "scaled rotary positions are not supported");
    rope.require("partial_rotary_factor", {1}, "only whole heads are rotated");
    rope.read("rope_theta", config.theta);
  }
  return config;
}

/// `file` names the JSON in errors.
inline ModelConfig parse_config(const Json& json, const std::string& file) {
  const ConfigFields fields(json, file + ": ");
  if (!fields.is_one_of("model_type", {"gpt2", "llama"})) {
    fields.refuse("model_type", "the supported architectures are gpt2 and llama");
  }
  fields.require("auto_map", {Json::object()}, "a model's own Python code is not supported");
  fields.require("quantization_config", {}, "quantized models are not supported");
  fields.require("pruned_heads", {Json::object()}, "pruned heads are not supported");
  fields.require("add_cross_attention", {false}, "cross-attention is not supported");
  fields.require("is_encoder_decoder", {false}, "only decoders are supported");
  fields.require("is_causal", {true}, "only causal attention is supported");
  fields.require("sliding_window", {}, "attention in windows is not supported");
  fields.require("attention_chunk_size", {}, "attention in windows is not supported");
  const ModelConfig config = fields.is_one_of("model_type", {"gpt2"})
                                 ? ModelConfig(parse_gpt2(fields))
                                 : ModelConfig(parse_llama(fields));
  try {
    return std::visit([](const auto& typed) { return ModelConfig(resolved(typed)); }, config);
  } catch (const Error& error) {
    fail(file, " describes no possible model: ", error.what());
  }
}

inline void put_architecture(const GPT2Config& config, Json& json) {
  json["model_type"] = "gpt2";
  json["architectures"] = list_of("GPT2LMHeadModel");
  json["activation_function"] = config.gelu == Gelu::erf ? "gelu" : "gelu_new";
  for (const auto& alias : gpt2_aliases) {
    json.erase(alias.first);
  }
}

inline void put_architecture(const LlamaConfig& config, Json& json) {
  json["model_type"] = "llama";
  json["architectures"] = list_of("LlamaForCausalLM");
  json["hidden_act"] = "silu";
  // transformers 5 reads theta from here, and transformers 4 from rope_theta.
  json["rope_parameters"] = {{"rope_theta", config.theta}, {"rope_type", "default"}};
  json.erase("rope_scaling");
}

/// `json`, with every field that describes the model set from `config`.
inline Json config_json(const ModelConfig& config, DType dtype, Json json) {
  std::visit(
      [&](const auto& typed) {
        auto whole = resolved(typed);
        for_each_field(whole, [&](const char* key, const auto& field) { json[key] = field; });
        put_architecture(whole, json);
      },
      config);
  json["dtype"] = std::string(name_of(dtype));
  json.erase("torch_dtype");  // Its older name.
  return json;
}

}  // namespace detail

/// What the configs of all families have in common.
struct ModelSizes {
  std::string family;  ///< Such as "GPT-2" or "Qwen3".
  std::size_t vocabulary = 0;
  std::size_t positions = 0;
  std::size_t width = 0;
  std::size_t layers = 0;
  std::size_t heads = 0;
};

inline ModelSizes sizes_of(const ModelConfig& config) {
  return std::visit(
      [&](const auto& sizes) {
        return ModelSizes{config.index() == 0 ? "GPT-2" : "Llama",
                          sizes.vocabulary,
                          sizes.positions,
                          sizes.width,
                          sizes.layers,
                          sizes.heads};
      },
      config);
}

/// Sets every dropout that the family has.
inline void set_dropout(ModelConfig& config, double rate) {
  std::visit([&](auto& typed) { typed.attention_dropout = rate; }, config);
  if (auto* gpt2 = std::get_if<GPT2Config>(&config)) {
    gpt2->embedding_dropout = gpt2->residual_dropout = rate;
  }
}

/// The config.json of a Hugging Face folder, checked, with no size left at 0.
inline ModelConfig read_config(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "config.json";
  if (!detail::is_present(file)) {
    detail::fail(folder.string(), " is not a model folder: ",
                 detail::is_folder(folder)    ? "it has no config.json"
                 : detail::is_present(folder) ? "it is a file"
                                              : "it does not exist");
  }
  return detail::parse_config(detail::read_json(file), file.string());
}

}  // namespace lockstep
