#pragma once

// config.json, as transformers reads and writes it. What differs between families is in
// io/families.hpp.

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/safetensors/reader.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"

namespace lockstep {
namespace detail {

const Family& family_of(const ModelConfig& config);
ModelConfig resolved(ModelConfig config);
DecoderParts parts_of(const ModelConfig& config);

/// The config.json that the config of a family with parts was read from, or else no fields.
ConfigFields own_fields(const ModelConfig& config);

/// The folder that a wrapped model's config was read from. It is empty for any other.
std::filesystem::path wrapper_folder(const ModelConfig& config);

/// The name of the body of a model that is wrapped beside a vision model.
inline constexpr const char* wrapped_body = "model.language_model";

/// The start of every parameter's name but the head's, such as "model.".
std::string body_prefix(const ModelConfig& config);

/// `file` names the JSON in errors. One of the `added` families may replace a built-in one.
ModelConfig parse_config(const Json& json, const std::string& file,
                         std::span<const Family> added = {});

/// `json`, with every field that describes the model set from `config`. An added family starts from
/// the fields that it read instead, since only those have its own.
Json config_json(const ModelConfig& config, DType dtype, Json json);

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

ModelSizes sizes_of(const ModelConfig& config);

/// Sets every dropout that the family has.
void set_dropout(ModelConfig& config, double rate);

namespace detail {

std::filesystem::path config_file(const std::filesystem::path& folder);

/// `read_config` as the file has it, whatever the weights are.
ModelConfig read_config_file(const std::filesystem::path& folder, std::span<const Family> added);

/// As transformers does, unties a head that `weights` hold with other values than the embedding's.
void untie_stored_head(ModelConfig& config, const SafetensorsReader& weights);

}  // namespace detail

/// The config.json of a Hugging Face folder, checked, with no size left at 0. For an adapter's
/// folder, it is that of its base. A head that is stored with values of its own is not tied.
/// `families` are the program's own, beside the built-in ones.
ModelConfig read_config(const std::filesystem::path& folder,
                        const std::vector<Family>& families = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/model_config.ipp"
#endif
