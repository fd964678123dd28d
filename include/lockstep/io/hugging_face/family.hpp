#pragma once

// What a family of models is. The library's own are in io/families.hpp, and a program adds others
// by passing them to `read_config` or `open_model`.

#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "lockstep/io/hugging_face/config_fields.hpp"
#include "lockstep/models/bert_config.hpp"
#include "lockstep/models/decoder.hpp"
#include "lockstep/models/gpt2_config.hpp"
#include "lockstep/models/llama_config.hpp"

namespace lockstep {

/// The config of a model of any family.
using ModelConfig = std::variant<GPT2Config, LlamaConfig, BertConfig>;

/// A family stays with every copy of the `LlamaConfig` or `GPT2Config` that it read. So its strings
/// must outlive every config and model of the family, as literals do.
struct Family {
  /// The architecture of llama.cpp that runs a family, and what it can do.
  struct Gguf {
    std::string_view name{};
    bool interleaves_pairs = false;  ///< A rotary pair is two neighbours, not two halves.
    bool has_rotary_table = false;   ///< It takes a factor for each rotary pair.
    bool has_windows = false;
    bool has_biases = false;
  };

  /// What is special about its published files.
  struct Files {
    /// Of a config that holds this family's as its text_config, beside a vision model's.
    std::string_view wrapper_type{};
    std::string_view wrapper_class{};
    bool has_outer_body = false;  ///< Wrapped, its names start with language_model.model.
    bool stacks_experts = false;  ///< See io/stacked_experts.hpp.
    bool has_per_layer_config = false;
    /// The end of a tensor's name in the files, and in the model.
    std::array<std::pair<std::string_view, std::string_view>, 3> endings{};
    bool (*is_unused)(const std::string& tensor, const ModelConfig& config,
                      const ConfigFields& fields) = nullptr;
  };

  std::string_view model_type;
  std::string_view name;                    ///< For messages.
  std::array<std::string_view, 3> classes;  ///< For `architectures`. The first is written.
  /// Must honour or refuse each field that changes the arithmetic.
  ModelConfig (*read)(const ConfigFields& fields) = nullptr;
  /// Without it, config.json is saved as it was read, with any size or dropout that has changed.
  void (*write)(const ModelConfig& config, nlohmann::json& json) = nullptr;
  /// Replaces some of GPT-2's or Llama's `parts`, whichever `config` holds.
  void (*parts)(DecoderParts& parts, const ModelConfig& config,
                const ConfigFields& fields) = nullptr;
  Gguf gguf{};  ///< Without it, export to GGUF is refused.
  Files files{};
};

}  // namespace lockstep
