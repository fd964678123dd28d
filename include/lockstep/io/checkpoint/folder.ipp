#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <string_view>
#include <system_error>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/io/checkpoint/folder.hpp"

namespace lockstep {

namespace detail {

inline std::string padded(std::size_t number, std::size_t digits) {
  const std::string text = std::to_string(number);
  return std::string(digits - std::min(digits, text.size()), '0') + text;
}

/// The number of the save that made `name`, or 0 if it is not a checkpoint's name.
inline std::size_t save_number(std::string_view name) {
  constexpr std::string_view digits = "0123456789";
  constexpr std::string_view middle = "-step-";
  constexpr std::size_t most_digits = 18;
  const std::size_t end = name.find_first_not_of(digits);
  std::size_t number = 0;
  if (end <= most_digits && name.substr(end).starts_with(middle) && !name.ends_with(middle) &&
      name.find_first_not_of(digits, end + middle.size()) == std::string_view::npos) {
    std::from_chars(name.data(), name.data() + end, number);
  }
  return number;
}

LOCKSTEP_INLINE std::filesystem::path part_path(const std::filesystem::path& checkpoint,
                                                std::size_t part) {
  return checkpoint / ("part-" + padded(part, 5) + ".bin");
}

inline bool is_part_name(const std::string& name) {
  return name.starts_with("part-") && name.find_first_not_of("0123456789", 5) == 10 &&
         name.substr(10) == ".bin";
}

inline bool has_parts(const std::filesystem::path& checkpoint) {
  const std::vector<std::string> names = names_in_folder(checkpoint);
  return std::any_of(names.begin(), names.end(), is_part_name);
}

LOCKSTEP_INLINE std::vector<std::string> checkpoint_names(const std::filesystem::path& folder) {
  if (is_present(folder) && !is_folder(folder)) {
    fail("cannot list the checkpoints in ", folder.string(), ": ",
         std::generic_category().message(ENOTDIR));
  }
  std::vector<std::string> names = names_in_folder(folder);
  std::erase_if(names, [&](const std::string& name) {
    return save_number(name) == 0 ||
           !(is_present(folder / name / "manifest.json") || has_parts(folder / name));
  });
  if (names.empty() && is_present(folder / "manifest.json") &&
      is_present(folder / "part-00000.bin")) {
    fail(folder.string(), " is one checkpoint. Give the folder that it is in");
  }
  std::sort(names.begin(), names.end(), [](const std::string& left, const std::string& right) {
    return std::pair(save_number(left), left) > std::pair(save_number(right), right);
  });
  return names;
}

LOCKSTEP_INLINE void mark_checkpoint(const std::filesystem::path& checkpoint, bool damaged) {
  const std::filesystem::path mark = checkpoint / "damaged";
  if (damaged) {
    ::mkdir(mark.c_str(), 0777);
  } else {
    ::rmdir(mark.c_str());
  }
}

/// Whether a folder with a checkpoint's name is one that Lockstep wrote, however damaged.
inline bool is_own_checkpoint(const std::filesystem::path& checkpoint) {
  return is_real_folder(checkpoint) &&
         (has_parts(checkpoint) ||
          file_starts_with(checkpoint / "manifest.json", R"({"checksum": ")"));
}

LOCKSTEP_INLINE void remove_checkpoint(const std::filesystem::path& checkpoint) {
  if (!is_own_checkpoint(checkpoint)) {
    return;
  }
  mark_checkpoint(checkpoint, false);
  std::vector<std::string> names = names_in_folder(checkpoint);
  const std::size_t foreign = std::erase_if(names, [&](const std::string& name) {
    return (name != "manifest.json" && !is_part_name(name)) || is_link(checkpoint / name) ||
           !is_regular(checkpoint / name);
  });
  if (foreign == 0) {  // Rename it first, so that a kill cannot leave half of it.
    const Staging bin(checkpoint.parent_path() / "checkpoint", Staging::Kind::folder);
    rename_file(checkpoint, bin.path() / "old");
    return;
  }
  for (const std::string& name : names) {
    remove_file(checkpoint / name);
  }
}

LOCKSTEP_INLINE std::string CheckpointDraft::publish(std::size_t step, std::size_t keep) const {
  std::size_t number = older_.empty() ? 0 : save_number(older_.front());
  std::string name;
  do {
    name = padded(++number, 6) + "-step-" + std::to_string(step);
  } while (is_present(folder_ / name));
  sync_folder(staging_.file());
  staging_.publish(name);
  std::size_t kept = 1;
  for (const std::string& old : older_) {
    if (kept < keep && is_own_checkpoint(folder_ / old) && !is_present(folder_ / old / "damaged")) {
      ++kept;
    } else {
      remove_if_possible(folder_ / old);
    }
  }
  return name;
}

LOCKSTEP_INLINE File CheckpointDraft::lock_folder(const std::filesystem::path& folder) {
  make_folder(folder);
  File lock(folder.string(), O_RDONLY | O_DIRECTORY);
  if (!try_lock(lock)) {
    fail("cannot save a checkpoint in ", folder.string(), ": something else is saving one there");
  }
  return lock;
}

LOCKSTEP_INLINE bool CheckpointDraft::remove_if_possible(const std::filesystem::path& checkpoint) {
  try {
    remove_checkpoint(checkpoint);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace detail

LOCKSTEP_INLINE std::vector<std::filesystem::path> list_checkpoints(
    const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  for (const std::string& name : detail::checkpoint_names(folder)) {
    paths.push_back(folder / name);
  }
  return paths;
}

LOCKSTEP_INLINE void remove_checkpoints(const std::filesystem::path& folder) {
  const std::vector<std::filesystem::path> paths = list_checkpoints(folder);
  std::for_each(paths.rbegin(), paths.rend(), detail::remove_checkpoint);
}

}  // namespace lockstep
