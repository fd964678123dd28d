#pragma once

// adapter_config.json, as PEFT reads and writes it.

#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/io/hugging_face/config_fields.hpp"
#include "lockstep/nn/adapters.hpp"

namespace lockstep::detail {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

inline constexpr const char* merge_advice = "PEFT's merge_and_unload gives a model that needs none";

/// Whether `name` is `end`, or ends with a dot and `end`. This is how PEFT reads a list of targets.
bool ends_with_part(const std::string& name, const std::string& end);

/// PEFT's target_modules: each adapted layer's last name, such as q_proj, or its full name if the
/// last would also match another module.
std::vector<std::string> target_modules(const Module& model);

/// Sets target_parameters, which is how PEFT names the stacks of experts that have adapters.
void describe_expert_targets(const Module& model, Json& json);

/// PEFT takes a list for the embedding, or an object with a list for each layer.
TokenLists read_token_lists(const ConfigFields& fields);

TokenLists read_token_lists(const std::filesystem::path& folder);

/// The value of trainable_token_indices for `model`.
Json token_lists_json(const Module& model);

bool is_adapter_folder(const std::filesystem::path& folder);

/// Reads adapter_config.json. An unsupported option is an error that names it. `targets` is empty
/// if the file gives a regular expression.
AdapterOptions read_adapter_config(const std::filesystem::path& folder);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/adapter_config.ipp"
#endif
