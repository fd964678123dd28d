#pragma once

// A model's config and weights, opened once, and the hash that identifies them as an adapter's
// base.

#include <filesystem>
#include <memory>
#include <string>

#include "lockstep/io/safetensors/reader.hpp"

namespace lockstep::detail {

bool has_weights(const std::filesystem::path& folder);
bool is_whole_model(const std::filesystem::path& folder);

/// Keeps the files open, so that all its users read the same model even if the folder changes.
class ModelFiles {
 public:
  explicit ModelFiles(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const std::shared_ptr<const SafetensorsReader>& weights() const { return weights_; }

  /// Hashes the weights, and the config without the fields that cannot affect the logits. Saved
  /// adapters hold this value, so its definition must never change.
  std::string hash() const;

 private:
  static std::string hashed_config(const std::filesystem::path& file);

  std::filesystem::path folder_;
  std::shared_ptr<const SafetensorsReader> weights_;
  std::string config_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/model_files.ipp"
#endif
