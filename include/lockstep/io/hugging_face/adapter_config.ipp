#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string_view>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/nn/expert_matrix.hpp"

namespace lockstep::detail {

/// Each feature of PEFT's is off while its field is null, false or empty. So any other value of a
/// field that is not listed here is refused, which covers the features of later versions too.
inline void refuse_other_features(const Json& json, const ConfigFields& fields) {
  constexpr auto known = std::to_array<std::string_view>(
      {"peft_type", "r", "lora_alpha", "lora_dropout", "use_rslora", "base_model_name_or_path",
       "target_modules", "bias", "init_lora_weights", "revision", "trainable_token_indices",
       // The weights file already says which layers have adapters, and each layer knows its layout.
       "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out",
       "target_parameters",
       // These change nothing that the model computes.
       "task_type", "auto_mapping", "inference_mode", "peft_version", "megatron_core",
       "qalora_group_size", "eva_config", "runtime_config"});
  if (fields["peft_type"] != "LORA") {
    fields.refuse("peft_type", "only LORA is supported");
  }
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    const bool off = value.empty() || value == false;
    // Only a classifier that Lockstep saved says what its head's labels are.
    const bool is_head = key == "modules_to_save" &&
                         member(member(json, "auto_mapping"), "lockstep").contains("id2label");
    if (!off && !is_head && std::find(known.begin(), known.end(), key) == known.end()) {
      fields.refuse(key.c_str(), concat("that option is not supported. ", merge_advice));
    }
  }
  for (const Json& target : fields["target_parameters"]) {
    const std::string name = target.is_string() ? target.get<std::string>() : "";
    if (!ends_with_part(name, "gate_up_proj") && !ends_with_part(name, "down_proj")) {
      fields.refuse("target_parameters",
                    concat("only experts are supported there. ", merge_advice));
    }
  }
  fields.require("bias", {"none"},
                 concat("adapters that train biases are not supported. ", merge_advice));
  fields.require(
      "init_lora_weights", {true, false, "gaussian", "eva", "orthogonal"},
      concat("a start that changes the base's weights is not supported. ", merge_advice));
}

LOCKSTEP_INLINE bool ends_with_part(const std::string& name, const std::string& end) {
  return name == end || name.ends_with("." + end);
}

LOCKSTEP_INLINE std::vector<std::string> target_modules(const Module& model) {
  std::vector<Named<Linear*>> layers = adapted_layers(model);
  std::erase_if(layers, [](const Named<Linear*>& layer) { return is_in_expert(*layer.value); });
  const std::vector<Named<Parameter>> parameters = model.named_parameters();
  std::vector<std::string> targets;
  for (const Named<Linear*>& layer : layers) {
    const std::string last = layer.name.substr(layer.name.rfind('.') + 1);
    if (std::find(targets.begin(), targets.end(), last) != targets.end()) {
      continue;
    }
    const auto inside_another = [&](const Named<Parameter>& entry) {
      return ("." + entry.name).find("." + last + ".") != std::string::npos &&
             std::none_of(layers.begin(), layers.end(), [&](const Named<Linear*>& adapted) {
               return ends_with_part(adapted.name, last) &&
                      entry.name.starts_with(adapted.name + ".");
             });
    };
    targets.push_back(std::any_of(parameters.begin(), parameters.end(), inside_another) ? layer.name
                                                                                        : last);
  }
  return targets;
}

LOCKSTEP_INLINE void describe_expert_targets(const Module& model, Json& json) {
  for (const Named<Linear*>& layer : adapted_layers(model)) {
    if (is_in_expert(*layer.value) && layer.name.ends_with(".0.down_proj")) {
      for (const char* stack : {".gate_up_proj", ".down_proj"}) {
        json["target_parameters"].push_back(list_of_expert(layer.name) + stack);
      }
    }
  }
}

LOCKSTEP_INLINE TokenLists read_token_lists(const ConfigFields& fields) {
  constexpr const char* key = "trainable_token_indices";
  const auto ids_in = [&](const Json& list) {
    const auto is_id = [](const Json& id) {
      return id.is_number_unsigned() && id <= std::numeric_limits<std::int32_t>::max();
    };
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_id)) {
      fields.refuse(key, "it must list the ids of tokens");
    }
    return list.get<std::vector<std::int32_t>>();
  };
  if (!fields[key].is_object()) {
    return fields[key].is_null() ? TokenLists{} : TokenLists{.embedding = ids_in(fields[key])};
  }
  TokenLists lists;
  for (const auto& [layer, list] : fields[key].get_ref<const Json::object_t&>()) {
    if (ends_with_part(layer, "lm_head")) {
      lists.head = ids_in(list);
    } else if (ends_with_part(layer, "embed_tokens") || ends_with_part(layer, "wte")) {
      lists.embedding = ids_in(list);
    } else {
      fields.refuse(key, "only the tokens' embedding and lm_head can have trained rows");
    }
  }
  return lists;
}

LOCKSTEP_INLINE TokenLists read_token_lists(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / adapter_config_file;
  const Json json = read_json(file);
  return read_token_lists(ConfigFields(json, file.string() + ": "));
}

LOCKSTEP_INLINE Json token_lists_json(const Module& model) {
  Json lists;
  for (const TokenRows& rows : adapter_setup(model)->rows) {
    const std::string& weight = rows.table.name();
    const std::string layer = weight.substr(0, weight.rfind('.'));
    lists[layer.substr(layer.rfind('.') + 1)] = rows.ids;
  }
  return lists.size() == 1 && !lists.contains("lm_head") ? lists.front() : lists;
}

LOCKSTEP_INLINE bool is_adapter_folder(const std::filesystem::path& folder) {
  return is_present(folder / adapter_config_file);
}

LOCKSTEP_INLINE AdapterOptions read_adapter_config(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / adapter_config_file;
  const Json json = read_json(file);
  const ConfigFields fields(json, file.string() + ": ");
  refuse_other_features(json, fields);
  AdapterOptions options{.rank = 8};  // PEFT's defaults.
  double alpha = 8;
  fields.read("r", options.rank);
  fields.read("lora_alpha", alpha);
  fields.read("use_rslora", options.rank_stabilized);
  fields.read("lora_dropout", options.dropout);
  if (options.dropout > 1) {
    fields.refuse("lora_dropout", "it must be a probability from 0 to 1");
  }
  if (options.rank > AdapterOptions::most_rank) {
    fields.refuse("r", concat("it must be at most ", AdapterOptions::most_rank));
  }
  if (alpha == 0) {
    fields.refuse("lora_alpha", "it must be above 0");
  }
  options.alpha = alpha;
  if (const Json& base = fields["base_model_name_or_path"]; base.is_string()) {
    options.base = base.get<std::string>();
  }
  if (const Json& targets = fields["target_modules"]; targets.is_array()) {
    for (const Json& target : targets) {
      if (!target.is_string()) {
        fields.refuse("target_modules", "it must be a list of names");
      }
      options.targets.push_back(target.get<std::string>());
    }
  }
  const TokenLists tokens = read_token_lists(fields);
  options.tokens = tokens.embedding.empty() ? tokens.head : tokens.embedding;
  return options;
}

}  // namespace lockstep::detail
