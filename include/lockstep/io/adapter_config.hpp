#pragma once

// adapter_config.json, as PEFT reads and writes it, and the way from an adapter to its base model.

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/io/config_fields.hpp"
#include "lockstep/io/hub_cache.hpp"
#include "lockstep/nn/adapters.hpp"

namespace lockstep {
namespace detail {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

inline constexpr const char* merge_advice = "PEFT's merge_and_unload gives a model that needs none";

inline bool has_weights(const std::filesystem::path& folder) {
  return is_present(folder / "model.safetensors") ||
         is_present(folder / "model.safetensors.index.json");
}

/// Each feature of PEFT's is off while its field is null, false or empty. So any other value of a
/// field that is not listed here is refused, which covers the features of later versions too.
inline void refuse_other_features(const Json& json, const ConfigFields& fields) {
  constexpr auto known = std::to_array<std::string_view>(
      {"peft_type", "r", "lora_alpha", "lora_dropout", "use_rslora", "base_model_name_or_path",
       "target_modules", "bias", "init_lora_weights", "revision",
       // The file of weights says which layers have an adapter, and each layer knows its layout.
       "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out",
       // These change nothing that the model computes.
       "task_type", "auto_mapping", "inference_mode", "peft_version", "megatron_core",
       "qalora_group_size", "eva_config", "runtime_config"});
  if (fields["peft_type"] != "LORA") {
    fields.refuse("peft_type", "only LORA is supported");
  }
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    const bool off = value.empty() || value == false;
    if (!off && std::find(known.begin(), known.end(), key) == known.end()) {
      fields.refuse(key.c_str(), concat("that option is not supported. ", merge_advice));
    }
  }
  fields.require("bias", {"none"},
                 concat("adapters that train biases are not supported. ", merge_advice));
  fields.require(
      "init_lora_weights", {true, false, "gaussian", "eva", "orthogonal"},
      concat("a start that changes the base's weights is not supported. ", merge_advice));
}

/// What to add to the complaint that `folder` has no config.json.
inline std::string adapter_hint(const std::filesystem::path& folder) {
  if (is_present(folder / adapter_weights_file)) {
    return concat(", and its ", adapter_weights_file, " has no ", adapter_config_file,
                  " beside it");
  }
  if (is_present(folder / "manifest.json")) {
    return ". If it is a checkpoint, give the folder of its run";
  }
  for (const std::string& name : names_in_folder(folder)) {
    if (is_present(folder / name / adapter_config_file)) {
      return ". There is an adapter in " + (folder / name).string();
    }
  }
  return "";
}

/// Whether `name` is `end`, or ends with a dot and `end`. This is how PEFT reads a list of targets.
inline bool ends_with_part(const std::string& name, const std::string& end) {
  return name == end || name.ends_with("." + end);
}

/// The last parts of the adapted layers' names, where those select no other module.
inline std::vector<std::string> target_modules(const Module& model) {
  const std::vector<Named<Linear*>> layers = adapted_layers(model);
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

}  // namespace detail

inline bool is_adapter_folder(const std::filesystem::path& folder) {
  return detail::is_present(folder / detail::adapter_config_file);
}

/// An option that Lockstep lacks is an error that names it. `targets` is empty if the file gives a
/// regular expression.
inline AdapterOptions read_adapter_config(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / detail::adapter_config_file;
  const detail::Json json = detail::read_json(file);
  const detail::ConfigFields fields(json, file.string() + ": ");
  detail::refuse_other_features(json, fields);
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
    fields.refuse("r", detail::concat("it must be at most ", AdapterOptions::most_rank));
  }
  if (alpha == 0) {
    fields.refuse("lora_alpha", "it must be above 0");
  }
  options.alpha = alpha;
  if (const detail::Json& base = fields["base_model_name_or_path"]; base.is_string()) {
    options.base = base.get<std::string>();
  }
  if (const detail::Json& targets = fields["target_modules"]; targets.is_array()) {
    for (const detail::Json& target : targets) {
      if (!target.is_string()) {
        fields.refuse("target_modules", "it must be a list of names");
      }
      options.targets.push_back(target.get<std::string>());
    }
  }
  return options;
}

namespace detail {

inline bool is_whole_model(const std::filesystem::path& folder) {
  return is_present(folder / "config.json") && has_weights(folder);
}

/// The snapshot of the model `name` that the adapter's config asks for, if it is in the cache.
inline std::optional<std::filesystem::path> cached_base(const std::filesystem::path& file,
                                                        const std::string& name) {
  std::optional<std::filesystem::path> newest = find_in_hub_cache(name);
  const Json json = read_json(file);
  const ConfigFields fields(json, file.string() + ": ");
  const Json& revision = fields["revision"];
  if (!newest || revision.is_null() || revision == "main") {
    return newest;
  }
  const std::string commit = revision.is_string() ? revision.get<std::string>() : "";
  if (!is_hub_name(commit) || !is_whole_model(newest->parent_path() / commit)) {
    fields.refuse("revision", concat("the Hugging Face cache has no such commit of ", name,
                                     ". Download it, or set revision to null for the main one"));
  }
  return newest->parent_path() / commit;
}

/// The base of the adapter in `folder`, if it can be found.
inline std::optional<std::filesystem::path> find_base(const std::filesystem::path& folder) {
  if (is_whole_model(folder)) {
    return folder;
  }
  std::string name = read_adapter_config(folder).base;
  if (name.empty()) {
    return std::nullopt;
  }
  if (is_whole_model(name)) {
    return name;
  }
  for (const std::filesystem::path& place :
       {cached_base(folder / adapter_config_file, name).value_or(name), folder / name,
        folder / ".." / name, folder / "../.." / name}) {
    if (is_whole_model(place)) {
      return place;
    }
  }
  return std::nullopt;
}

}  // namespace detail

/// The folder that has a model's config.json and weights. That is `folder` itself, unless it holds
/// only an adapter. A relative path to the base is tried from the working directory, in the Hugging
/// Face cache, and then from the adapter's folder and the two above it.
inline std::filesystem::path base_folder(const std::filesystem::path& folder) {
  if (!is_adapter_folder(folder)) {
    return folder;
  }
  if (const std::optional<std::filesystem::path> base = detail::find_base(folder)) {
    return *base;
  }
  const std::string name = read_adapter_config(folder).base;
  const std::string file = (folder / detail::adapter_config_file).string();
  if (name.empty()) {
    detail::fail(file, " names no base model. Set base_model_name_or_path in it. If the adapter ",
                 "was trained on new, random weights, those were not saved");
  }
  const std::filesystem::path beside = folder / ".." / std::filesystem::path(name).filename();
  detail::fail(
      file, " is an adapter for ", detail::excerpt(name),
      ", but no folder of that name has config.json and safetensors weights. Correct "
      "base_model_name_or_path",
      detail::is_whole_model(beside) ? ", perhaps to " + beside.lexically_normal().string() : "",
      is_hub_name(name) ? ", or fetch the model with: hf download " + name : "");
}

}  // namespace lockstep
