#pragma once

// config.json, as transformers reads and writes it. What differs between families is in
// families.hpp.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lockstep/io/families.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"

namespace lockstep {
namespace detail {

inline const Family* find_family(const Json& model_type) {
  const auto* found = std::find_if(families.begin(), families.end(), [&](const Family& family) {
    return model_type == std::string(family.model_type);
  });
  return found == families.end() ? nullptr : found;
}

inline std::string supported_families() {
  std::string list = "the supported architectures are";
  for (const Family& family : families) {
    list += &family == &families.front() ? " " : &family == &families.back() ? " and " : ", ";
    list += family.model_type;
  }
  return list;
}

inline const Family& family_of(const ModelConfig& config) {
  const auto* decoder = std::get_if<LlamaConfig>(&config);
  const std::string type(decoder == nullptr ? "gpt2" : decoder->model_type);
  const Family* family = find_family(type);
  if (family == nullptr || (decoder != nullptr && type == "gpt2")) {
    fail("a LlamaConfig cannot have the model_type ", type, ": ", supported_families());
  }
  return *family;
}

inline ModelConfig resolved(const ModelConfig& config) {
  return std::visit([](const auto& typed) { return ModelConfig(resolved(typed)); }, config);
}

inline void require_language_model(const ConfigFields& fields, const Family& family) {
  const auto is_named = [&](std::string_view name) {
    return !name.empty() && fields["architectures"] == Json::array({std::string(name)});
  };
  if (std::none_of(family.classes.begin(), family.classes.end(), is_named)) {
    fields.require("architectures", {},
                   concat("only the language model, ", family.classes[0], ", is supported"));
  }
}

/// `file` names the JSON in errors.
inline ModelConfig parse_config(const Json& json, const std::string& file) {
  const ConfigFields fields(json, file + ": ");
  const Family* family = find_family(fields["model_type"]);
  if (family == nullptr) {
    fields.refuse("model_type", supported_families());
  }
  require_language_model(fields, *family);
  fields.require("quantization_config", {}, "quantized models are not supported");
  fields.require("transformers_weights", {"model.safetensors", "model.safetensors.index.json"},
                 "the weights must be in model.safetensors or its shards");
  fields.require("per_layer_config", {Json::object()}, "all layers must have the same sizes");
  fields.require("pruned_heads", {Json::object()}, "pruned heads are not supported");
  fields.require("add_cross_attention", {false}, "cross-attention is not supported");
  fields.require("is_encoder_decoder", {false}, "only decoders are supported");
  fields.require("is_causal", {true}, "only causal attention is supported");
  fields.require("attention_chunk_size", {}, "attention in chunks is not supported");
  ModelConfig config = family->read(fields);
  if (auto* decoder = std::get_if<LlamaConfig>(&config)) {
    decoder->model_type = family->model_type;
  }
  try {
    return resolved(config);
  } catch (const Error& error) {
    fail(file, " describes no possible model: ", error.what());
  }
}

/// `json`, with every field that describes the model set from `config`.
inline Json config_json(const ModelConfig& config, DType dtype, Json json) {
  const Family& family = family_of(config);
  ModelConfig whole = resolved(config);
  json["model_type"] = std::string(family.model_type);
  json["architectures"] = Json::array({std::string(family.classes[0])});
  family.write(whole, json);
  json["dtype"] = std::string(name_of(dtype));
  json.erase("torch_dtype");  // Its older name.
  json.erase("transformers_weights");
  json.erase("auto_map");       // The Python files that it names are not saved.
  json.erase("_name_or_path");  // A path on the machine that wrote the source.
  if (auto* decoder = std::get_if<LlamaConfig>(&whole)) {
    decoder->padding_token = padding_row(json["pad_token_id"], decoder->vocabulary);
  }
  if (parse_config(json, "the config.json to save") != whole) {
    fail("cannot save this model as model_type ", family.model_type,
         ": its config has options that no ", family.name, " model has");
  }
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
  std::size_t key_value_heads = 0;  ///< The slices of tensor parallelism must divide them.
};

inline ModelSizes sizes_of(const ModelConfig& config) {
  const auto* llama = std::get_if<LlamaConfig>(&config);
  const std::size_t shared_heads = llama != nullptr ? llama->key_value_heads : 0;
  return std::visit(
      [&](const auto& sizes) {
        return ModelSizes{std::string(detail::family_of(config).name),
                          sizes.vocabulary,
                          sizes.positions,
                          sizes.width,
                          sizes.layers,
                          sizes.heads,
                          shared_heads != 0 ? shared_heads : sizes.heads};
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

namespace detail {

/// `read_config` as the file has it, whatever the weights are.
inline ModelConfig read_config_file(const std::filesystem::path& folder) {
  const std::filesystem::path file = base_folder(folder) / "config.json";
  if (!is_present(file)) {
    fail(folder.string(), " is not a model folder: ",
         is_folder(folder)    ? "it has no config.json"
         : is_present(folder) ? "it is a file"
                              : "it does not exist");
  }
  return parse_config(read_json(file), file.string());
}

/// As transformers does, unties a head that `weights` hold with other values than the embedding's.
inline void untie_stored_head(ModelConfig& config, const SafetensorsReader& weights) {
  bool& tied = std::visit([](auto& typed) -> bool& { return typed.tied_head; }, config);
  const std::string head = "lm_head.weight";
  std::string table = std::holds_alternative<GPT2Config>(config) ? "wte" : "embed_tokens";
  table += ".weight";
  if (weights.find(table) == nullptr) {
    table.insert(0, family_of(config).body);
  }
  if (!tied || weights.find(head) == nullptr || weights.find(table) == nullptr ||
      weights.at(head).shape != weights.at(table).shape) {
    return;
  }
  for_each_window({0, weights.at(head).count}, std::size_t{1} << 16U, [&](Range window) {
    if (tied) {
      std::vector<std::byte> ours(window.size() * sizeof(float));
      std::vector<std::byte> theirs(ours.size());
      weights.read(head, window, DType::float32, ours);
      weights.read(table, window, DType::float32, theirs);
      tied = std::memcmp(ours.data(), theirs.data(), ours.size()) == 0;
    }
  });
}

}  // namespace detail

/// The config.json of a Hugging Face folder, checked, with no size left at 0. For an adapter's
/// folder, it is that of its base. A head that is stored with values of its own is not tied.
inline ModelConfig read_config(const std::filesystem::path& folder) {
  const std::filesystem::path base = detail::base_folder(folder);
  ModelConfig config = detail::read_config_file(base);
  if (detail::has_weights(base)) {
    detail::untie_stored_head(config, detail::SafetensorsReader(base));
  }
  return config;
}

}  // namespace lockstep
