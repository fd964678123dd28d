#pragma once

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::optional<std::size_t> padding_row(const Json& id, std::size_t vocabulary) {
  if (!id.is_number_integer()) {
    return std::nullopt;
  }
  const std::size_t row = id.get<std::size_t>() + (id.is_number_unsigned() ? 0 : vocabulary);
  return row < vocabulary ? std::optional(row) : std::nullopt;
}

/// The names of `RotaryScaling::Kind`, in its order.
inline constexpr std::array<const char*, 5> rotary_kinds{"default", "linear", "dynamic", "llama3",
                                                         "yarn"};

LOCKSTEP_INLINE void read_rotary(const ConfigFields& rope, LlamaConfig& config) {
  using Kind = RotaryScaling::Kind;
  rope.read("rope_theta", config.theta);
  const char* const key = rope["rope_type"].is_null() ? "type" : "rope_type";
  std::size_t kind = 0;
  while (!rope[key].is_null() && rope[key] != rotary_kinds.at(kind)) {
    if (++kind == rotary_kinds.size()) {
      rope.refuse(key, "the supported kinds are default, linear, dynamic, llama3 and yarn");
    }
  }
  RotaryScaling& scaling = config.scaling = {.kind = static_cast<Kind>(kind)};
  if (scaling.kind == Kind::none) {
    rope.require("factor", {1}, "the kind of scaling is not named");
    return;
  }
  rope.read_required("factor", scaling.factor);
  if (scaling.kind == Kind::llama3 || scaling.kind == Kind::yarn) {
    scaling.original_positions = config.positions;
    rope.read("original_max_position_embeddings", scaling.original_positions);
  }
  if (scaling.kind == Kind::llama3) {
    rope.read_required("low_freq_factor", scaling.slow_turns);
    rope.read_required("high_freq_factor", scaling.fast_turns);
  } else if (scaling.kind == Kind::yarn) {
    rope.require("truncate", {true}, "YaRN's range is always rounded to whole pairs");
    rope.require("mscale_all_dim", {0}, "it is not supported. Give attention_factor instead");
    scaling.slow_turns = rope.number_or("beta_slow", 1);
    scaling.fast_turns = rope.number_or("beta_fast", 32);
    scaling.amplitude = rope.number_or("attention_factor", yarn_amplitude(scaling.factor));
  }
}

LOCKSTEP_INLINE Json rotary_json(double theta, const RotaryScaling& scaling) {
  using Kind = RotaryScaling::Kind;
  Json rope{{"rope_theta", theta},
            {"rope_type", rotary_kinds.at(static_cast<std::size_t>(scaling.kind))}};
  if (scaling.kind != Kind::none) {
    rope["factor"] = scaling.factor;
  }
  if (const bool yarn = scaling.kind == Kind::yarn; yarn || scaling.kind == Kind::llama3) {
    rope["original_max_position_embeddings"] = scaling.original_positions;
    rope[yarn ? "beta_slow" : "low_freq_factor"] = scaling.slow_turns;
    rope[yarn ? "beta_fast" : "high_freq_factor"] = scaling.fast_turns;
    if (yarn) {
      rope["attention_factor"] = scaling.amplitude;
    }
  }
  return rope;
}

LOCKSTEP_INLINE void write_decoder(const LlamaConfig& config, Json& json) {
  for_each_decoder_field(config, [&](const char* key, const auto& field) { json[key] = field; });
  if (config.gate == LlamaConfig::Gate::silu) {
    json["hidden_act"] = "silu";
  }
  Json& padding = json["pad_token_id"];
  if (config.padding_token && padding_row(padding, config.vocabulary) != config.padding_token) {
    padding = *config.padding_token;
  }
  json["rope_theta"] = config.theta;
  json["rope_parameters"] = rotary_json(config.theta, config.scaling);
  json.erase("original_max_position_embeddings");
  json.erase("rope_scaling");
  if (config.scaling.kind != RotaryScaling::Kind::none) {
    json["rope_scaling"] = rotary_json(config.theta, config.scaling);
  }
}

LOCKSTEP_INLINE std::vector<bool> layers_of_type(const ConfigFields& fields, const char* type,
                                                 std::size_t count,
                                                 const std::function<bool(std::size_t)>& usual) {
  const Json& types = fields["layer_types"];
  if (!types.is_null() && (!types.is_array() || types.size() != count)) {
    fields.refuse("layer_types", concat("it must list the ", count, " layers"));
  }
  std::vector<bool> found(std::min(count, ConfigCheck::most_layers));
  for (std::size_t layer = 0; layer < found.size(); ++layer) {
    found[layer] = types.is_null() ? usual(layer) : types[layer] == type;
    if (!types.is_null() && !found[layer] && types[layer] != "full_attention") {
      fields.refuse("layer_types", concat("only full_attention and ", type, " are supported"));
    }
  }
  return found;
}

LOCKSTEP_INLINE void read_layer_types(const ConfigFields& fields, LlamaConfig& config,
                                      const std::function<bool(std::size_t)>& usual) {
  const std::vector<bool> windowed =
      layers_of_type(fields, "sliding_attention", config.layers, usual);
  for (std::size_t layer = 0; layer < windowed.size(); ++layer) {
    if (windowed[layer] && config.window == 0) {
      fields.refuse("layer_types", "the model has no sliding_window in use");
    }
    config.windowed_layers[layer] = windowed[layer];
  }
}

LOCKSTEP_INLINE void read_common_window(const ConfigFields& fields, LlamaConfig& config,
                                        std::size_t usual) {
  config.window = fields.has("sliding_window") ? 0 : usual;
  fields.read("sliding_window", config.window);
  if (config.window != 0) {
    config.windowed_layers.set();
  }
}

LOCKSTEP_INLINE void write_layer_types(const LlamaConfig& config, Json& json) {
  Json& types = json["layer_types"] = Json::array();
  for (std::size_t layer = 0; layer < config.layers; ++layer) {
    types.push_back(config.windowed_layers[layer] ? "sliding_attention" : "full_attention");
  }
}

LOCKSTEP_INLINE LlamaConfig read_sizes(const ConfigFields& fields, LlamaConfig config) {
  if (config.gate == LlamaConfig::Gate::silu) {
    fields.require("hidden_act", {"silu", "swish"}, "only silu is supported");
  }
  fields.require("rope_interleaved", {false}, "interleaved rotary pairs are not supported");
  if (fields.has("num_key_value_heads")) {
    config.key_value_heads = 0;  // Null means one for each head, whatever the default is.
  }
  for_each_decoder_field(config, [&](const char* key, auto& field) { fields.read(key, field); });
  if (const Json& id = fields["pad_token_id"]; fields.has("pad_token_id")) {
    if (!id.is_null() && !id.is_number_integer()) {
      fields.refuse("pad_token_id", "it must be an id");
    }
    config.padding_token = padding_row(id, config.vocabulary);
  }
  if (config.padding_token >= config.vocabulary) {  // A family's default may be too large.
    config.padding_token.reset();
  }
  return config;
}

LOCKSTEP_INLINE ConfigFields rotary_fields(const ConfigFields& fields) {
  const ConfigFields older = fields.inside("rope_scaling");
  return fields["rope_scaling"].empty() ? fields.inside("rope_parameters") : older;
}

LOCKSTEP_INLINE std::size_t rotary_pairs(const ConfigFields& fields, std::size_t head_width,
                                         double usual) {
  ConfigCheck{"config.json"}.size("head_dim", head_width, 1, ConfigCheck::most_head_width);
  constexpr const char* key = "partial_rotary_factor";
  const ConfigFields owner = rotary_fields(fields).has(key) ? rotary_fields(fields) : fields;
  const double share = owner.positive_or(key, usual);
  const auto turned =
      static_cast<std::size_t>(std::min(share, 1.0) * static_cast<double>(head_width));
  if (share > 1 || turned == 0 || turned % 2 != 0) {
    owner.refuse(key, concat("it must give an even part of a head of ", head_width));
  }
  return turned / 2;
}

LOCKSTEP_INLINE void read_positions(const ConfigFields& fields, LlamaConfig& config) {
  fields.read("rope_theta", config.theta);
  read_rotary(rotary_fields(fields), config);
  if (config.scaling.original_positions != 0) {
    fields.read("original_max_position_embeddings", config.scaling.original_positions);
  }
}

}  // namespace detail

LOCKSTEP_INLINE LlamaConfig read_decoder(const ConfigFields& fields, LlamaConfig config) {
  for (const ConfigFields& owner : {fields, detail::rotary_fields(fields)}) {
    owner.require("partial_rotary_factor", {1}, "only whole heads are rotated");
  }
  config = detail::read_sizes(fields, config);
  detail::read_positions(fields, config);
  return config;
}

}  // namespace lockstep
