#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <tuple>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/corpus_files.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/io/inputs.hpp"

namespace lockstep {

namespace detail {

/// Identifies a directory entry by device, inode and parent's inode. A hard link elsewhere is a
/// different entry, since replacing an output by a rename leaves it unchanged.
using EntryId = std::tuple<dev_t, ino_t, ino_t>;

inline std::optional<EntryId> entry_id(const std::filesystem::path& path) {
  struct stat entry {};
  struct stat parent {};
  if (::lstat(path.c_str(), &entry) != 0) {
    return std::nullopt;
  }
  if (!S_ISDIR(entry.st_mode)) {  // A folder has no hard links, so its inode is enough.
    ::stat((path.parent_path() / ".").c_str(), &parent);
  }
  return EntryId{entry.st_dev, entry.st_ino, parent.st_ino};
}

/// The first of `outputs` that opening `path` passes through or arrives at, or null.
inline const std::filesystem::path* output_on_the_way(
    const std::filesystem::path& path, const std::map<EntryId, std::filesystem::path>& outputs,
    int& links_left) {
  std::filesystem::path prefix;
  for (const std::filesystem::path& part : path) {
    prefix /= part;
    const std::optional<EntryId> id = entry_id(prefix);
    if (!id) {
      break;
    }
    if (const auto found = outputs.find(*id); found != outputs.end()) {
      return &found->second;
    }
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(prefix, not_a_link);
    if (!not_a_link && --links_left > 0) {
      if (const auto* output =
              output_on_the_way(prefix.parent_path() / target, outputs, links_left)) {
        return output;
      }
    }
  }
  return nullptr;
}

/// The paths given, and the files that are read from those that are folders.
inline std::vector<std::filesystem::path> files_of(const Inputs& inputs) {
  std::vector<std::filesystem::path> paths = inputs.data;
  std::vector<CorpusFile> listed;
  for (const std::filesystem::path& path : inputs.data) {
    if (is_folder(path)) {
      list_folder(path, {}, listed);
    }
  }
  for (const CorpusFile& file : listed) {
    paths.push_back(file.path);
  }
  for (const std::filesystem::path& folder : inputs.models) {
    paths.push_back(folder);
    for (const std::string& name : model_files(folder)) {
      paths.push_back(folder / name);
    }
  }
  std::erase(paths, std::filesystem::path());
  return paths;
}

}  // namespace detail

LOCKSTEP_INLINE void protect_inputs(const Inputs& inputs,
                                    const std::vector<std::filesystem::path>& outputs) {
  std::map<detail::EntryId, std::filesystem::path> existing;
  for (const std::filesystem::path& output : outputs) {
    if (const std::optional<detail::EntryId> id = detail::entry_id(output)) {
      existing.emplace(*id, output);
    }
  }
  if (existing.empty()) {
    return;
  }
  for (const std::filesystem::path& input : detail::files_of(inputs)) {
    int links_left = 41;  // Linux follows 40 in one path.
    if (const std::filesystem::path* output =
            detail::output_on_the_way(std::filesystem::absolute(input), existing, links_left)) {
      detail::fail("cannot replace ", output->string(), ": the input ", input.string(),
                   " would be lost. Write somewhere else, or copy the input first");
    }
  }
}

}  // namespace lockstep
