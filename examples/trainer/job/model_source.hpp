#pragma once

// What --model names: a preset, or a Hugging Face folder with its tokenizer.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/io.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

struct ModelSource {
  ModelConfig config;
  Path folder;                         ///< Empty for a preset.
  std::optional<Tokenizer> tokenizer;  ///< With none, a token is a byte.

  std::size_t vocabulary() const;
  std::size_t positions() const;
  /// Such as "GPT-2 (4 layers, 4 heads, width 128, 256 tokens, 64 positions)".
  std::string description() const;

  CorpusOptions corpus_options() const;
  std::vector<std::int32_t> encode(std::string_view text) const;
  std::string decode(std::span<const std::int32_t> ids) const;
};

bool is_preset(const std::string& name);

/// For the commands that need trained weights, to which a preset's name can only mean a folder.
Path model_folder(const Settings& settings);

ModelSource read_model_source(const Path& folder, const Settings& settings);

/// The preset or folder of `train` and `plan`.
ModelSource find_model_source(const Settings& settings);

DType arithmetic_type(const Settings& settings);

enum class Weights : std::uint8_t { pretrained, unread };

/// A model with --freeze and --recompute applied. Its weights take no memory yet.
std::unique_ptr<LanguageModel> build_model(const ModelSource& source, const Settings& settings,
                                           Weights weights);

}  // namespace lockstep::trainer
