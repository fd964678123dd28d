#pragma once

// The names of what a model folder and a training run's folder hold.

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/data/files.hpp"

namespace lockstep::detail {

namespace run_files {

inline constexpr const char* record = "lockstep-run.json";
/// Stages the run that will replace this one.
inline constexpr const char* next = ".lockstep-next";
/// Written by releases that had no `record`.
inline constexpr const char* marker = ".lockstep-run";
/// The owned files, in a folder that is not a run's.
inline constexpr const char* list = ".lockstep-files";
inline constexpr const char* lock = ".lock";
inline constexpr const char* log = "log.jsonl";
inline constexpr const char* report = "report.html";
inline constexpr const char* checkpoints = "checkpoints";
inline constexpr const char* best = "best";

}  // namespace run_files

/// How each of Lockstep's traces begins.
inline constexpr std::string_view trace_signature = R"({"displayTimeUnit":"ms","traceEvents":[
{"name":"process_name","ph":"M","pid":)";

/// Whether `path` is a file, and not a link to one, whose first bytes are `signature`.
inline bool file_starts_with(const std::filesystem::path& path, std::string_view signature) {
  return !is_link(path) && is_regular(path) &&
         read_head(open_regular(path), signature.size()) == signature;
}

/// Whole or sharded weights, their index, or an adapter's weights.
inline bool is_weights_name(std::string_view name) {
  return name == "model.safetensors" || name == "model.safetensors.index.json" ||
         name == "adapter_model.safetensors" || name == "adapter_model.bin" ||
         (name.starts_with("model-") && name.find("-of-") != std::string_view::npos &&
          name.ends_with(".safetensors"));
}

inline constexpr std::string_view templates_folder = "additional_chat_templates";
inline constexpr std::string_view set_aside_prefix = "set-aside-";

/// The tokenizer, chat template and generation files, which training copies unchanged.
inline constexpr std::array<const char*, 10> companion_files{"tokenizer.json",
                                                             "vocab.json",
                                                             "merges.txt",
                                                             "tokenizer.model",
                                                             "tokenizer_config.json",
                                                             "special_tokens_map.json",
                                                             "added_tokens.json",
                                                             "chat_template.jinja",
                                                             "chat_template.json",
                                                             "generation_config.json"};

inline bool is_companion_name(std::string_view name) {
  return name.substr(0, name.find('/')) == templates_folder ||
         std::find(companion_files.begin(), companion_files.end(), name) != companion_files.end();
}

/// The file without which no tool loads the weights beside it.
inline bool is_config_name(std::string_view name) {
  return name == "config.json" || name == "adapter_config.json";
}

inline bool is_model_name(std::string_view name) {
  return is_weights_name(name) || is_config_name(name) || is_companion_name(name);
}

/// Earlier releases wrote no record. Their runs have the marker, or else both a lock and a log.
inline bool is_run_folder(const std::filesystem::path& folder) {
  return is_present(folder / run_files::record) || is_present(folder / run_files::marker) ||
         is_present(folder / run_files::next) ||
         (is_present(folder / run_files::lock) && is_present(folder / run_files::log));
}

/// The folder that holds the newest run's files: `folder`, or `run_files::next` inside it.
inline std::filesystem::path last_run_in(const std::filesystem::path& folder) {
  const std::filesystem::path next = folder / run_files::next;
  return is_present(next / run_files::record) ? next : folder;
}

/// Whether a run may write something of this name in its folder.
inline bool is_run_name(std::string_view name) {
  return is_model_name(name) || name == run_files::log || name == run_files::report ||
         name == run_files::checkpoints || name == run_files::best || name == run_files::record ||
         name == run_files::next || name == run_files::marker || name == run_files::lock ||
         name.starts_with(set_aside_prefix);
}

/// Throws if `folder` is the best/ or checkpoints/ of a run, which would later replace what another
/// command wrote there.
inline void refuse_part_of_run(const std::filesystem::path& folder) {
  std::error_code missing;
  const std::filesystem::path real = std::filesystem::canonical(folder, missing);
  const std::string name = real.filename().string();
  if (!missing && (name == run_files::best || name == run_files::checkpoints) &&
      is_run_folder(real.parent_path()) && !is_run_folder(real)) {
    fail("cannot write to ", folder.string(), ": it is the ", name, "/ of the run in ",
         real.parent_path().string(), ". Give another folder");
  }
}

/// The files in `folder` that a loader would take for part of a model, relative to it and sorted.
inline std::vector<std::string> model_files(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const std::string& name : names_in_folder(folder)) {
    if (name == templates_folder && is_real_folder(folder / name)) {
      for (const std::string& inner : names_in_folder(folder / name)) {
        names.push_back(std::filesystem::path(name) / inner);
      }
    } else if (is_model_name(name)) {
      names.push_back(name);
    }
  }
  return names;
}

}  // namespace lockstep::detail
