#pragma once

// A model, written again in another type or as GGUF. Needs the target lockstep::io.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

#include "lockstep/chat/chat_format.hpp"
#include "lockstep/export/gguf_file.hpp"
#include "lockstep/io/checkpoint/folder.hpp"
#include "lockstep/io/checkpoint/manifest.hpp"
#include "lockstep/io/hugging_face/byte_tokenizer.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/io/output.hpp"
#include "lockstep/train/model_source.hpp"

namespace lockstep {

enum class ExportFormat : std::uint8_t { hf, gguf };

struct ExportOptions {
  ExportFormat format = ExportFormat::hf;
  std::optional<ExportType> type{};  ///< By default, the type that the weights are stored in.
  /// Rounds the base as this type does, before an adapter is merged. By default, as in training.
  std::optional<BaseType> base_type{};
};

/// What an export wrote.
struct ExportSummary {
  ExportType type = ExportType::f32;
  std::size_t tensors = 0;
  std::size_t bytes = 0;              ///< Of the tensors.
  std::filesystem::path set_aside{};  ///< Where other programs' files in the way went, if any did.
};

/// Writes a model that `open_model` gave, with its tokenizer, chat template and end tokens, to
/// `out`: a Hugging Face folder, or a GGUF file for llama.cpp. It streams the weights, and `out`
/// appears whole or not at all. A GGUF file replaces only what `write_owned_file` allows. In GGUF,
/// norms and biases stay in float32, and `q8_0` falls back to f16 for a matrix whose rows are not a
/// multiple of 32 long.
ExportSummary export_model(const ModelSource& model, const std::filesystem::path& out,
                           const ExportOptions& options = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/export/export.ipp"
#endif
