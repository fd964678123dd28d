#pragma once

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/io/hugging_face/hub_cache.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool is_hub_name(std::string_view name) {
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

/// The path in an environment variable. As in Python, ~ is expanded, and so are $NAME and ${NAME}
/// if they are set.
inline std::optional<std::filesystem::path> path_variable(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') {
    return std::nullopt;
  }
  std::string path = value;
  if (const char* home = std::getenv("HOME"); home != nullptr && (path + '/').starts_with("~/")) {
    path.replace(0, 1, home);
  }
  for (std::size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const bool braced = path[at + 1] == '{';
    const std::size_t start = at + (braced ? 2 : 1);
    std::size_t end = start;
    while (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_') {
      ++end;
    }
    const char* text = std::getenv(path.substr(start, end - start).c_str());
    if (text == nullptr || (braced && path[end] != '}')) {
      ++at;
    } else {
      path.replace(at, end - at + (braced ? 1 : 0), text);
      at += std::string_view(text).size();
    }
  }
  return path;
}

inline std::filesystem::path hub_home() {
  const std::filesystem::path caches = path_variable("HOME").value_or("") / ".cache";
  return path_variable("HF_HOME").value_or(path_variable("XDG_CACHE_HOME").value_or(caches) /
                                           "huggingface");
}

LOCKSTEP_INLINE std::filesystem::path hub_cache() {
  return path_variable("HF_HUB_CACHE")
      .value_or(path_variable("HUGGINGFACE_HUB_CACHE").value_or(hub_home() / "hub"));
}

LOCKSTEP_INLINE std::filesystem::path hub_token_file() {
  return path_variable("HF_TOKEN_PATH").value_or(hub_home() / "token");
}

LOCKSTEP_INLINE std::filesystem::path cached_repository(std::string name,
                                                        const std::filesystem::path& cache) {
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) {
    name.replace(slash, 1, "--");
  }
  return cache / ("models--" + name);
}

LOCKSTEP_INLINE std::optional<std::filesystem::path> cached_revision(
    const std::string& name, const std::string& revision, const std::filesystem::path& cache) {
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

LOCKSTEP_INLINE std::string hub_name_of(const std::filesystem::path& folder) {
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

LOCKSTEP_INLINE std::optional<std::filesystem::path> find_in_hub_cache(
    const std::string& name, const std::filesystem::path& cache) {
  return cached_revision(name, "main", cache);
}

LOCKSTEP_INLINE std::string hub_advice(const std::string& name,
                                       const std::filesystem::path& cache) {
  if (name.find('/') != std::string::npos) {
    return "To download it, call fetch_model first";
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
  return cached.empty()
             ? "A name on the Hugging Face Hub starts with its owner, as in OWNER/" + name
             : "Did you mean " + cached + "?";
}

}  // namespace lockstep::detail
