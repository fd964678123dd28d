#pragma once

#include <algorithm>
#include <system_error>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/run_files.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool file_starts_with(const std::filesystem::path& path,
                                      std::string_view signature) {
  return !is_link(path) && is_regular(path) &&
         read_head(open_regular(path), signature.size()) == signature;
}

LOCKSTEP_INLINE bool is_weights_name(std::string_view name) {
  return name == "model.safetensors" || name == "model.safetensors.index.json" ||
         name == "adapter_model.safetensors" || name == "adapter_model.bin" ||
         (name.starts_with("model-") && name.find("-of-") != std::string_view::npos &&
          name.ends_with(".safetensors"));
}

LOCKSTEP_INLINE bool is_companion_name(std::string_view name) {
  return name.substr(0, name.find('/')) == templates_folder || name == carried_file ||
         std::find(companion_files.begin(), companion_files.end(), name) != companion_files.end();
}

LOCKSTEP_INLINE bool is_config_name(std::string_view name) {
  return name == "config.json" || name == "adapter_config.json";
}

LOCKSTEP_INLINE bool is_model_name(std::string_view name) {
  return is_weights_name(name) || is_config_name(name) || is_companion_name(name);
}

LOCKSTEP_INLINE bool is_events_name(std::string_view name) {
  return name.starts_with(run_files::events_prefix) && name.ends_with(run_files::events_suffix);
}

LOCKSTEP_INLINE bool is_run_folder(const std::filesystem::path& folder) {
  return is_present(folder / run_files::record) || is_present(folder / run_files::marker) ||
         is_present(folder / run_files::next) ||
         (is_present(folder / run_files::lock) && is_present(folder / run_files::log));
}

LOCKSTEP_INLINE std::filesystem::path last_run_in(const std::filesystem::path& folder) {
  const std::filesystem::path next = folder / run_files::next;
  return is_present(next / run_files::record) ? next : folder;
}

LOCKSTEP_INLINE bool is_run_name(std::string_view name) {
  return is_model_name(name) || name == run_files::log || name == run_files::report ||
         name == run_files::checkpoints || name == run_files::best || name == run_files::record ||
         name == run_files::next || name == run_files::marker || name == run_files::lock ||
         name.starts_with(set_aside_prefix) || is_events_name(name);
}

LOCKSTEP_INLINE void refuse_part_of_run(const std::filesystem::path& folder) {
  std::error_code missing;
  const std::filesystem::path real = std::filesystem::canonical(folder, missing);
  const std::string name = real.filename().string();
  if (!missing && (name == run_files::best || name == run_files::checkpoints) &&
      is_run_folder(real.parent_path()) && !is_run_folder(real)) {
    fail("cannot write to ", folder.string(), ": it is the ", name, "/ of the run in ",
         real.parent_path().string(), ". Give another folder");
  }
}

LOCKSTEP_INLINE std::vector<std::string> model_files(const std::filesystem::path& folder) {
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
