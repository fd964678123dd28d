#pragma once

// A model's folder in the cache: the files that Lockstep needs there, and how they are put in
// place.

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/data/files.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/hub/repository.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"

namespace lockstep::detail {

inline constexpr const char* unsharded_weights = "model.safetensors";
inline constexpr const char* shard_index = "model.safetensors.index.json";

/// The files that hold a vocabulary. tokenizer.json makes the others needless.
inline bool is_vocabulary_name(std::string_view name) {
  return name == "tokenizer.json" || name == "vocab.json" || name == "merges.txt" ||
         name == "vocab.txt" || name == "tokenizer.model";
}

/// All that is needed but the weights. The files by which a snapshot counts as whole come last.
inline std::vector<std::string> settings_files(const HubRepository& hub) {
  std::vector<std::string> names;
  std::vector<std::string> last;
  for (const auto& entry : hub.files()) {
    const std::filesystem::path path = entry.first;
    if (is_vocabulary_name(entry.first)) {
      if (path == "tokenizer.json" || !hub.has("tokenizer.json")) {
        last.push_back(path);
      }
    } else if (path == "config.json" || path == adapter_config_file) {
      last.push_back(path);
    } else if (std::ranges::count(companion_files, entry.first) > 0 ||
               (path.parent_path() == templates_folder && path.extension() == ".jinja")) {
      names.push_back(path);
    }
  }
  names.insert(names.end(), last.begin(), last.end());
  return names;
}

inline std::vector<std::string> shards_in(const std::filesystem::path& snapshot) {
  std::set<std::string> names;
  const Json index = read_json(snapshot / shard_index);
  for (const Json& name : member(index, "weight_map")) {
    if (name.is_string()) {
      names.insert(name.get<std::string>());
    }
  }
  return {names.begin(), names.end()};
}

/// Other programs fetch single files, and any may have been killed.
inline bool holds_model(const std::filesystem::path& snapshot, bool weights) {
  const auto has = [&](const std::string& name) { return is_regular(snapshot / name); };
  if (has(adapter_config_file)) {
    return has(adapter_weights_file);
  }
  return has("config.json") &&
         (!weights || has(unsharded_weights) ||
          (has(shard_index) && std::ranges::all_of(shards_in(snapshot), has)));
}

inline bool has_vocabulary(const std::filesystem::path& snapshot) {
  const auto has = [&](const char* name) { return is_regular(snapshot / name); };
  return has("tokenizer.json") || has("vocab.txt") || (has("vocab.json") && has("merges.txt"));
}

/// Whether it has a vocabulary, or huggingface_hub's marker says that the Hub has none.
inline bool knows_vocabulary(const std::filesystem::path& snapshot) {
  return has_vocabulary(snapshot) || is_present(snapshot.parent_path().parent_path() / ".no_exist" /
                                                snapshot.filename() / "tokenizer.json");
}

/// A hidden name beside `path` that no other process picks, even on another machine.
inline std::filesystem::path unique_sibling(const std::filesystem::path& path) {
  make_folder(path.parent_path());
  std::random_device random;
  return path.parent_path() / concat('.', random(), '-', random(), ".tmp");
}

inline void write_whole(const std::filesystem::path& path, std::string_view text) {
  const std::filesystem::path staged = unique_sibling(path);
  const File file(staged.string(), O_WRONLY | O_CREAT | O_EXCL);
  file.write(0, std::as_bytes(std::span(text)));
  file.sync();
  rename_file(staged, path);
}

/// A relative link, or a copy on a file system that has no links.
inline void link_blob(const std::filesystem::path& blob, const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::equivalent(blob, path, error)) {
    return;
  }
  const std::filesystem::path staged = unique_sibling(path);
  std::filesystem::create_symlink(blob.lexically_relative(path.parent_path()), staged, error);
  if (error && !std::filesystem::copy_file(blob, staged, error)) {
    fail("cannot write ", path.string(), ": ", error.message());
  }
  rename_file(staged, path);
}

}  // namespace lockstep::detail
