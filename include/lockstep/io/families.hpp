#pragma once

// The built-in families: for each model_type, how its config.json is read and written. Those that
// have parts of their own are in the folder `families`. A field that changes the arithmetic is
// either honoured or refused by name, and a missing one has the default that transformers gives it.

#include <array>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <utility>
#include <variant>

#include "lockstep/data/utf8.hpp"
#include "lockstep/io/families/gemma4.hpp"
#include "lockstep/io/families/granite.hpp"
#include "lockstep/io/families/lfm2.hpp"
#include "lockstep/io/families/mistral.hpp"
#include "lockstep/io/families/phi3.hpp"
#include "lockstep/io/families/qwen3_5.hpp"
#include "lockstep/io/families/qwen3_moe.hpp"
#include "lockstep/io/families/smollm3.hpp"
#include "lockstep/io/hugging_face/bert_fields.hpp"
#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"

namespace lockstep::detail {

// GPT-2

template <class Config, class Visit>
void for_each_gpt2_field(Config& config, const Visit& visit) {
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

/// Other names for GPT-2's sizes. In transformers they win over the usual ones.
inline constexpr std::array<std::pair<const char*, std::size_t GPT2Config::*>, 4> gpt2_aliases{{
    {"max_position_embeddings", &GPT2Config::positions},
    {"hidden_size", &GPT2Config::width},
    {"num_hidden_layers", &GPT2Config::layers},
    {"num_attention_heads", &GPT2Config::heads},
}};

inline ModelConfig read_gpt2(const ConfigFields& fields) {
  fields.require("sliding_window", {}, "GPT-2 does not attend in windows");
  GPT2Config config{.embedding_dropout = 0.1, .attention_dropout = 0.1, .residual_dropout = 0.1};
  for_each_gpt2_field(config, [&](const char* key, auto& field) { fields.read(key, field); });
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

inline void write_gpt2(const ModelConfig& any, Json& json) {
  const auto& config = std::get<GPT2Config>(any);
  for_each_gpt2_field(config, [&](const char* key, const auto& field) { json[key] = field; });
  json["activation_function"] = config.gelu == Gelu::erf ? "gelu" : "gelu_new";
  for (const auto& alias : gpt2_aliases) {
    json.erase(alias.first);
  }
}

// Llama 2 to 3.3, and SmolLM2

inline ModelConfig read_llama(const ConfigFields& fields) {
  fields.require("sliding_window", {}, "Llama does not attend in windows");
  LlamaConfig config = read_decoder(fields, {});
  fields.read("attention_bias", config.attention_bias);
  fields.read("mlp_bias", config.mlp_bias);
  read_layer_types(fields, config, [](std::size_t) { return false; });
  return config;
}

inline void write_llama(const ModelConfig& any, Json& json) {
  const auto& config = std::get<LlamaConfig>(any);
  write_decoder(config, json);
  json["attention_bias"] = config.attention_bias;
  json["mlp_bias"] = config.mlp_bias;
  json.erase("layer_types");
}

// Qwen2, Qwen2.5 and Qwen3

inline LlamaConfig read_qwen(const ConfigFields& fields, std::size_t head_width) {
  LlamaConfig config = read_decoder(fields, {.vocabulary = 151936,
                                             .positions = 32768,
                                             .key_value_heads = 32,
                                             .head_width = head_width,
                                             .inner = 22016});
  bool slides = false;
  fields.read("use_sliding_window", slides);
  if (slides) {
    config.window = fields.has("sliding_window") ? 0 : 4096;
    fields.read("sliding_window", config.window);
  }
  const double first = fields.number_or("max_window_layers", 28);
  read_layer_types(fields, config, [&](std::size_t layer) {
    return config.window != 0 && static_cast<double>(layer) >= first;
  });
  return config;
}

inline ModelConfig read_qwen2(const ConfigFields& fields) {
  LlamaConfig config = read_qwen(fields, 0);
  config.query_key_value_bias = true;
  return config;
}

inline ModelConfig read_qwen3(const ConfigFields& fields) {
  LlamaConfig config = read_qwen(fields, 128);
  config.head_norms = true;
  fields.read("attention_bias", config.attention_bias);
  return config;
}

inline void write_qwen(const ModelConfig& any, Json& json) {
  const auto& config = std::get<LlamaConfig>(any);
  write_decoder(config, json);
  write_layer_types(config, json);
  json["attention_bias"] = config.attention_bias;
  json["use_sliding_window"] = config.window != 0;
  if (config.window != 0) {
    json["sliding_window"] = config.window;
  }
}

// Gemma 3's text models

inline ModelConfig read_gemma3(const ConfigFields& fields) {
  fields.require("hidden_activation", {"gelu_pytorch_tanh"}, "only gelu_pytorch_tanh is supported");
  fields.require("attn_logit_softcapping", {}, "soft caps are not supported");
  fields.require("final_logit_softcapping", {}, "soft caps are not supported");
  fields.require("use_bidirectional_attention", {false}, "only causal attention is supported");
  LlamaConfig config = read_decoder(fields, {.vocabulary = 262208,
                                             .positions = 131072,
                                             .width = 2304,
                                             .layers = 26,
                                             .heads = 8,
                                             .key_value_heads = 4,
                                             .head_width = 256,
                                             .inner = 9216,
                                             .theta = 1e6,
                                             .tied_head = true,
                                             .padding_token = 0,
                                             .gate = LlamaConfig::Gate::gelu_tanh,
                                             .head_norms = true,
                                             .output_norms = true,
                                             .offset_norms = true,
                                             .scaled_embedding = true,
                                             .score_divisor = 256,
                                             .window = 4096,
                                             .window_theta = 1e4});
  fields.read("attention_bias", config.attention_bias);
  fields.read("query_pre_attn_scalar", config.score_divisor);
  fields.read("sliding_window", config.window);
  std::size_t period = 6;
  fields.read("sliding_window_pattern", period);
  read_layer_types(fields, config, [&](std::size_t layer) { return (layer + 1) % period != 0; });

  const ConfigFields rope = fields.inside("rope_parameters");
  for (const char* key : {"rope_theta", "factor"}) {
    rope.require(key, {}, "it belongs inside full_attention or sliding_attention");
  }
  rope.inside("full_attention")
      .require("partial_rotary_factor", {1}, "only whole heads are rotated");
  read_rotary(rope.inside("full_attention"), config);
  if (!fields["rope_scaling"].empty()) {
    read_rotary(fields.inside("rope_scaling"), config);
  }
  const ConfigFields local = rope.inside("sliding_attention");
  local.require("rope_type", {"default"}, "positions within a window are never scaled");
  local.require("partial_rotary_factor", {1}, "only whole heads are rotated");
  fields.read("rope_local_base_freq", config.window_theta);
  local.read("rope_theta", config.window_theta);
  return config;
}

inline void write_gemma3(const ModelConfig& any, Json& json) {
  const auto& config = std::get<LlamaConfig>(any);
  write_decoder(config, json);
  write_layer_types(config, json);
  json["hidden_activation"] = "gelu_pytorch_tanh";
  json["attention_bias"] = config.attention_bias;
  json["query_pre_attn_scalar"] = config.score_divisor;
  json["sliding_window"] = config.window;
  json["rope_local_base_freq"] = config.window_theta;
  json["rope_parameters"] = {{"full_attention", rotary_json(config.theta, config.scaling)},
                             {"sliding_attention", rotary_json(config.window_theta, {})}};
}

inline constexpr std::array families{
    Family{.model_type = "gpt2",
           .name = "GPT-2",
           .classes = {"GPT2LMHeadModel", "GPT2Model"},
           .read = read_gpt2,
           .write = write_gpt2,
           .gguf = {.name = "gpt2"}},
    Family{.model_type = "llama",
           .name = "Llama",
           .classes = {"LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"},
           .read = read_llama,
           .write = write_llama,
           .gguf = {.name = "llama",
                    .interleaves_pairs = true,
                    .has_rotary_table = true,
                    .has_biases = true}},
    Family{.model_type = "qwen2",
           .name = "Qwen2",
           .classes = {"Qwen2ForCausalLM", "Qwen2Model"},
           .read = read_qwen2,
           .write = write_qwen,
           .gguf = {.name = "qwen2"}},
    Family{.model_type = "qwen3",
           .name = "Qwen3",
           .classes = {"Qwen3ForCausalLM", "Qwen3Model"},
           .read = read_qwen3,
           .write = write_qwen,
           .gguf = {.name = "qwen3"}},
    Family{.model_type = "gemma3_text",
           .name = "Gemma 3",
           .classes = {"Gemma3ForCausalLM", "Gemma3TextModel"},
           .read = read_gemma3,
           .write = write_gemma3,
           .gguf = {.name = "gemma3", .has_windows = true},
           .files = {.wrapper_type = "gemma3",
                     .wrapper_class = "Gemma3ForConditionalGeneration",
                     .has_outer_body = true}},
    gemma4::family,
    granite::family,
    granite::sparse_family,
    lfm2::family,
    mistral::family,
    phi3::family,
    qwen3_moe::family,
    qwen3_5::family,
    smollm3::family,
    Family{.model_type = "bert",
           .name = "BERT",
           .classes = {"BertForMaskedLM", "BertForPreTraining", "BertModel"},
           .read = read_bert,
           .write = write_bert},
    Family{.model_type = "distilbert",
           .name = "DistilBERT",
           .classes = {"DistilBertForMaskedLM", "DistilBertModel"},
           .read = read_distilbert,
           .write = write_bert},
};

}  // namespace lockstep::detail
