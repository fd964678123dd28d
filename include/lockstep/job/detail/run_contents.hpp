#pragma once

// What a run's folder holds, and which of it a run can prove that it wrote.

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/data/json.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/owned_files.hpp"

namespace lockstep::detail {

// What the marker says. Writing the first is the one moment at which an earlier run ends: after a
// kill at any later one, a resume finishes clearing it away, and starts.
inline constexpr std::string_view clearing_mark = "lockstep is replacing the run in this folder\n";
inline constexpr std::string_view running_mark = "lockstep train wrote this folder\n";

inline bool is_plain_file(const std::filesystem::path& path) {
  return file_starts_with(path, "");
}

inline std::string start_of(const std::filesystem::path& path) {
  std::string head(8192, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(head.data(), static_cast<std::streamsize>(head.size()));
  head.resize(static_cast<std::size_t>(file.gcount()));
  return head;
}

// The log grows with every step, so it is known by its contents and not by a checksum. The same
// goes for the report, and so both are also known in a run of version 0.1, which listed no files.

inline bool has_own_log(const std::filesystem::path& folder) {
  if (!is_plain_file(folder / run_files::log)) {
    return false;
  }
  const std::string head = start_of(folder / run_files::log);
  const Json line = Json::parse(head.substr(0, head.find('\n')), nullptr, false);
  return head.empty() ||
         (head.starts_with("{\"step\":") && (line.contains("ms") || line.contains("val_loss")));
}

inline bool has_own_report(const std::filesystem::path& folder) {
  return is_plain_file(folder / run_files::report) &&
         start_of(folder / run_files::report).find("<title>Lockstep run: ") != std::string::npos;
}

inline std::vector<std::filesystem::path> checkpoints_in(const std::filesystem::path& folder) {
  std::error_code ignored;
  const std::filesystem::path saves = folder / run_files::checkpoints;
  return std::filesystem::is_directory(saves, ignored) ? list_checkpoints(saves)
                                                       : std::vector<std::filesystem::path>();
}

inline bool is_being_cleared(const std::filesystem::path& folder) {
  return file_starts_with(folder / run_files::marker, clearing_mark);
}

/// Those of the names that a run writes which are taken, whoever took them.
inline std::vector<std::string> names_in_use(const std::filesystem::path& folder) {
  std::vector<std::string> names = model_files(folder);
  for (const char* name :
       {run_files::best, run_files::report, run_files::log, run_files::checkpoints}) {
    if (is_present(folder / name)) {
      names.insert(names.begin(), name);
    }
  }
  return names;
}

/// All that a run may remove or replace. In checkpoints/ that is only the checkpoints.
inline std::vector<std::filesystem::path> paths_at_stake(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths = checkpoints_in(folder);
  for (const std::string& name : names_in_use(folder)) {
    if (name != run_files::checkpoints || !is_real_folder(folder / name)) {
      paths.push_back(folder / name);
    }
  }
  return paths;
}

/// The first thing that a resumed run would have to move out of its way, or an empty path.
inline std::filesystem::path foreign_obstacle(const std::filesystem::path& folder) {
  if (is_present(folder / run_files::log) && !has_own_log(folder)) {
    return run_files::log;
  }
  if (is_present(folder / run_files::report) && !has_own_report(folder)) {
    return run_files::report;
  }
  if (is_present(folder / run_files::best) && !is_real_folder(folder / run_files::best)) {
    return run_files::best;
  }
  for (const std::filesystem::path& place :
       {std::filesystem::path(), std::filesystem::path(run_files::best)}) {
    const OwnedFiles owned(folder / place);
    for (const std::string& name : model_files(folder / place)) {
      // The run's last export may have been damaged, which a resume is the way to mend.
      const bool is_export = place.empty() && name == "model.safetensors";
      if (!is_export && is_weights_name(name) && !owned.owns(name)) {
        return place / name;
      }
    }
  }
  return {};
}

inline std::set<std::filesystem::path> set_aside_folders(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> found;
  std::error_code missing;
  for (const std::filesystem::path& place : {folder, folder / run_files::best}) {
    for (const auto& entry : std::filesystem::directory_iterator(place, missing)) {
      if (entry.path().filename().string().starts_with(set_aside_prefix)) {
        found.insert(entry.path());
      }
    }
  }
  return found;
}

/// Removes what an earlier run wrote, and sets aside whatever else is in the way.
inline void clear_run(const std::filesystem::path& folder, OwnedFiles& owned) {
  const std::filesystem::path saves = folder / run_files::checkpoints;
  std::error_code ignored;
  if (is_real_folder(saves)) {
    remove_checkpoints(saves);
    for (const std::filesystem::path& lookalike :
         list_checkpoints(saves)) {  // a resume would take it for ours.
      owned.set_aside(std::filesystem::path(run_files::checkpoints) / lookalike.filename());
    }
  } else if (!std::filesystem::is_directory(saves, ignored) || !list_checkpoints(saves).empty()) {
    owned.discard(run_files::checkpoints);  // Behind a link, they may be another run's.
  }
  const std::filesystem::path best = folder / run_files::best;
  if (is_real_folder(best)) {
    OwnedFiles(best).discard_all();
    for (const std::string& name : model_files(best)) {
      owned.discard(std::filesystem::path(run_files::best) / name);
    }
  } else {
    owned.discard(run_files::best);
  }
  for (const std::string& name : model_files(folder)) {
    owned.discard(name);
  }
  if (has_own_report(folder)) {
    std::filesystem::remove(folder / run_files::report);
  }
  owned.discard(run_files::report);
  if (!has_own_log(folder)) {  // The journal replaces its own.
    owned.discard(run_files::log);
  }
}

}  // namespace lockstep::detail
