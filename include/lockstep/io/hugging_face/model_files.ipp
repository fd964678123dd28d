#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/checksum.hpp"
#include "lockstep/io/hugging_face/model_files.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool has_weights(const std::filesystem::path& folder) {
  return is_present(folder / "model.safetensors") ||
         is_present(folder / "model.safetensors.index.json");
}

LOCKSTEP_INLINE bool is_whole_model(const std::filesystem::path& folder) {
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

LOCKSTEP_INLINE ModelFiles::ModelFiles(std::filesystem::path folder)
    : folder_(std::move(folder)),
      weights_(std::make_shared<const SafetensorsReader>(folder_)),
      config_(hashed_config(folder_ / "config.json")) {}

LOCKSTEP_INLINE std::string ModelFiles::hash() const {
  const std::string text = hash_of_tensors(*weights_) + config_;
  return Checksum().add(std::as_bytes(std::span(text))).text();
}

LOCKSTEP_INLINE std::string ModelFiles::hashed_config(const std::filesystem::path& file) {
  Json config = is_present(file) ? read_json(file) : Json::object();
  for (const char* key : {"_name_or_path", "transformers_version", "auto_map", "use_cache", "dtype",
                          "torch_dtype", "bos_token_id", "eos_token_id", "pad_token_id"}) {
    config.erase(key);
  }
  return config.dump();
}

}  // namespace lockstep::detail
