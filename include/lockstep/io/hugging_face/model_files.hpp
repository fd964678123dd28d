#pragma once

// A model's config and weights, opened once, and the hash that identifies them as an adapter's
// base.

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/checksum.hpp"
#include "lockstep/io/safetensors/reader.hpp"

namespace lockstep::detail {

inline bool has_weights(const std::filesystem::path& folder) {
  return is_present(folder / "model.safetensors") ||
         is_present(folder / "model.safetensors.index.json");
}

inline bool is_whole_model(const std::filesystem::path& folder) {
  return is_present(folder / "config.json") && has_weights(folder);
}

/// Hashes each tensor's name, type, shape and bytes, however the files are sharded. The result is
/// cached for the process, so that ranks on threads read the files once.
inline std::string hash_of_tensors(const SafetensorsReader& reader) {
  static std::mutex mutex;
  static std::map<std::string, std::string> known;
  const std::lock_guard lock(mutex);
  std::string& hash = known[reader.version()];
  if (!hash.empty()) {
    return hash;
  }
  Checksum checksum;
  std::vector<std::byte> buffer(std::size_t{1} << 18U);
  for (const auto& entry : reader.tensors()) {
    const StoredTensor& tensor = entry.second;
    const std::string label =
        concat(entry.first, ' ', tensor.type, ' ', Json(tensor.shape).dump(), '\n');
    checksum.add(std::as_bytes(std::span(label)));
    for_each_window({0, tensor.bytes.size()}, buffer.size(), [&](Range window) {
      const std::span bytes(buffer.data(), window.size());
      reader.read_bytes(tensor, window.begin, bytes);
      checksum.add(bytes);
    });
  }
  hash = checksum.text();
  return hash;
}

/// Keeps the files open, so that all its users read the same model even if the folder changes.
class ModelFiles {
 public:
  explicit ModelFiles(std::filesystem::path folder)
      : folder_(std::move(folder)),
        weights_(std::make_shared<const SafetensorsReader>(folder_)),
        config_(hashed_config(folder_ / "config.json")) {}

  const std::filesystem::path& folder() const { return folder_; }
  const std::shared_ptr<const SafetensorsReader>& weights() const { return weights_; }

  /// Hashes the weights, and the config without the fields that cannot affect the logits. Saved
  /// adapters hold this value, so its definition must never change.
  std::string hash() const {
    const std::string text = hash_of_tensors(*weights_) + config_;
    return Checksum().add(std::as_bytes(std::span(text))).text();
  }

 private:
  static std::string hashed_config(const std::filesystem::path& file) {
    Json config = is_present(file) ? read_json(file) : Json::object();
    for (const char* key :
         {"_name_or_path", "transformers_version", "auto_map", "use_cache", "dtype", "torch_dtype",
          "bos_token_id", "eos_token_id", "pad_token_id"}) {
      config.erase(key);
    }
    return config.dump();
  }

  std::filesystem::path folder_;
  std::shared_ptr<const SafetensorsReader> weights_;
  std::string config_;
};

}  // namespace lockstep::detail
