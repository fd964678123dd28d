#pragma once

// How the config.json of BERT and of DistilBERT is read and written.

#include <nlohmann/json.hpp>
#include <variant>

#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"

namespace lockstep::detail {

template <class Config, class Visit>
void for_each_bert_field(Config& config, const Visit& visit) {
  const bool distilled = config.distilled;
  visit("vocab_size", config.vocabulary);
  visit("max_position_embeddings", config.positions);
  visit(distilled ? "dim" : "hidden_size", config.width);
  visit(distilled ? "n_layers" : "num_hidden_layers", config.layers);
  visit(distilled ? "n_heads" : "num_attention_heads", config.heads);
  visit(distilled ? "hidden_dim" : "intermediate_size", config.inner);
  visit(distilled ? "dropout" : "hidden_dropout_prob", config.hidden_dropout);
  visit(distilled ? "attention_dropout" : "attention_probs_dropout_prob", config.attention_dropout);
  visit("initializer_range", config.init_deviation);
  if (distilled) {
    visit("seq_classif_dropout", config.head_dropout);
  } else {
    visit("type_vocab_size", config.token_types);
    visit("layer_norm_eps", config.epsilon);
  }
}

inline const char* activation_field(const BertConfig& config) {
  return config.distilled ? "activation" : "hidden_act";
}

inline BertConfig read_encoder(const ConfigFields& fields, BertConfig config) {
  config.hidden_dropout = config.attention_dropout = 0.1;
  for_each_bert_field(config, [&](const char* key, auto& field) { fields.read(key, field); });
  if (const char* key = activation_field(config);
      fields.is_one_of(key, {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast"})) {
    config.gelu = Gelu::tanh;
  } else {
    fields.require(key, {"gelu", "gelu_python"}, "only gelu and gelu_new are supported");
  }
  config.padding_token =
      padding_row(fields.has("pad_token_id") ? fields["pad_token_id"] : Json(0), config.vocabulary);
  return config;
}

inline ModelConfig read_bert(const ConfigFields& fields) {
  fields.require("position_embedding_type", {"absolute"}, "only absolute positions are supported");
  fields.require("is_decoder", {false}, "BERT is supported only as an encoder");
  BertConfig config = read_encoder(fields, {});
  config.head_dropout = fields.number_or("classifier_dropout", config.hidden_dropout);
  return config;
}

inline ModelConfig read_distilbert(const ConfigFields& fields) {
  fields.require("sinusoidal_pos_embds", {false}, "only learned positions are supported");
  BertConfig config = read_encoder(fields, {.distilled = true, .layers = 6, .head_dropout = 0.2});
  // In transformers these other names win over the usual ones.
  fields.read("hidden_size", config.width);
  fields.read("num_hidden_layers", config.layers);
  fields.read("num_attention_heads", config.heads);
  return config;
}

inline void write_bert(const ModelConfig& any, Json& json) {
  const auto& config = std::get<BertConfig>(any);
  for (const char* alias : {"hidden_size", "num_hidden_layers", "num_attention_heads"}) {
    json.erase(alias);
  }
  for_each_bert_field(config, [&](const char* key, const auto& field) { json[key] = field; });
  json[activation_field(config)] = config.gelu == Gelu::erf ? "gelu" : "gelu_new";
  json["pad_token_id"] = config.padding_token ? Json(*config.padding_token) : Json();
  if (!config.distilled) {
    json["classifier_dropout"] = config.head_dropout;
  }
}

}  // namespace lockstep::detail
