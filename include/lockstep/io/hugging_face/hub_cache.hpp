#pragma once

// Finding a model in the cache that `hf download` fills. Nothing here uses the network.

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "lockstep/data/files.hpp"

namespace lockstep::detail {

/// Whether `name` has the form of a model's name on the Hugging Face Hub: `name` or `owner/name`.
inline bool is_hub_name(std::string_view name) {
  const auto is_part = [](std::string_view part) {
    const auto allowed = [](char letter) {
      return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
             (letter >= '0' && letter <= '9') || letter == '_' || letter == '-' || letter == '.';
    };
    return !part.empty() && part[0] != '.' && part[0] != '-' &&
           std::all_of(part.begin(), part.end(), allowed);
  };
  const std::size_t slash = name.find('/');
  return is_part(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_part(name.substr(slash + 1)));
}

/// The cache's folder, from the same variables as huggingface_hub takes it.
inline std::filesystem::path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "/hub"},
                                        {"XDG_CACHE_HOME", "/huggingface/hub"},
                                        {"HOME", "/.cache/huggingface/hub"}}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') {
      const std::string folder = std::string(value) + below;
      const char* home = std::getenv("HOME");
      return folder.starts_with("~/") && home != nullptr ? home + folder.substr(1) : folder;
    }
  }
  return ".cache/huggingface/hub";
}

/// The cache's folder for the Hub repository `name`, whether or not it exists.
inline std::filesystem::path cached_repository(std::string name,
                                               const std::filesystem::path& cache = hub_cache()) {
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) {
    name.replace(slash, 1, "--");
  }
  return cache / ("models--" + name);
}

/// The folder of a branch, tag or commit of the model `name`, if that is in the cache.
inline std::optional<std::filesystem::path> cached_revision(
    const std::string& name, const std::string& revision,
    const std::filesystem::path& cache = hub_cache()) {
  if (!is_hub_name(name) || revision.starts_with('/') || revision.find("..") != std::string::npos) {
    return std::nullopt;
  }
  const std::filesystem::path model = cached_repository(name, cache);
  std::string commit = revision;
  if (is_regular(model / "refs" / revision)) {
    commit = read_head(open_regular(model / "refs" / revision), 64);
    commit = commit.substr(0, commit.find_first_not_of("0123456789abcdef"));
  }
  const std::filesystem::path snapshot = model / "snapshots" / commit;
  return !commit.empty() && is_folder(snapshot) ? std::optional(snapshot) : std::nullopt;
}

/// The Hub name of the model if `folder` is a snapshot in the cache, or else an empty string.
inline std::string hub_name_of(const std::filesystem::path& folder) {
  constexpr std::string_view prefix = "models--";
  const std::filesystem::path snapshots = folder.parent_path();
  std::string name = snapshots.parent_path().filename();
  name.erase(0, prefix.size());
  if (const std::size_t dashes = name.find("--"); dashes != std::string::npos) {
    name.replace(dashes, 2, "/");
  }
  std::error_code missing;
  return is_hub_name(name) && std::filesystem::equivalent(
                                  snapshots, cached_repository(name) / "snapshots", missing)
             ? name
             : "";
}

/// The folder of a model's `main` revision, if that is in the cache.
inline std::optional<std::filesystem::path> find_in_hub_cache(
    const std::string& name, const std::filesystem::path& cache = hub_cache()) {
  return cached_revision(name, "main", cache);
}

/// Advice on how to get the model `name`, which is not in the cache. If the name lacks its owner,
/// it suggests cached models of that name.
inline std::string hub_advice(const std::string& name,
                              const std::filesystem::path& cache = hub_cache()) {
  if (name.find('/') != std::string::npos) {
    return "To fetch it, run: hf download " + name;
  }
  constexpr std::string_view prefix = "models--";
  std::string cached;
  for (const std::string& entry : names_in_folder(cache)) {
    const std::size_t owner_end = entry.find("--", prefix.size());
    if (entry.starts_with(prefix) && owner_end != std::string::npos &&
        entry.substr(owner_end + 2) == name) {
      const std::string whole = entry.substr(prefix.size(), owner_end - prefix.size()) + '/' + name;
      cached += !find_in_hub_cache(whole, cache) ? "" : cached.empty() ? whole : " or " + whole;
    }
  }
  return cached.empty() ? "A name on the Hugging Face Hub starts with its owner. To fetch it, run: "
                          "hf download OWNER/" +
                              name
                        : "Did you mean " + cached + "?";
}

}  // namespace lockstep::detail
