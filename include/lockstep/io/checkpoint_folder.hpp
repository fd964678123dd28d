#pragma once

// A folder of checkpoints, each a folder named as 000007-step-300. The first number counts saves,
// so the newest is known even when a step is saved twice or a run goes back. A checkpoint comes and
// goes by one rename, so that a name of that form always holds a whole one.

#include <sys/file.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/data/files.hpp"

namespace lockstep::detail {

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

/// The names of the checkpoints in `folder`, newest first. A missing folder has none.
inline std::vector<std::string> checkpoint_names(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const std::string name = entry->path().filename(); save_number(name) != 0) {
      names.push_back(name);
    }
  }
  if (error && (error != std::errc::no_such_file_or_directory || is_present(folder))) {
    fail("cannot list the checkpoints in ", folder.string(), ": ", error.message());
  }
  if (names.empty() && is_present(folder / "manifest.json") &&
      is_present(folder / "part-00000.bin")) {
    fail(folder.string(), " is one checkpoint. Give the folder that it is in");
  }
  std::sort(names.begin(), names.end(), [](const std::string& left, const std::string& right) {
    return std::pair(save_number(left), left) > std::pair(save_number(right), right);
  });
  return names;
}

/// Records what loading found, so that a damaged checkpoint is not kept in place of a sound one.
/// It may fail: a folder that cannot be written will not be pruned either.
inline void mark_checkpoint(const std::filesystem::path& checkpoint, bool damaged) {
  const std::filesystem::path mark = checkpoint / "damaged";
  if (damaged) {
    ::mkdir(mark.c_str(), 0777);
  } else {
    ::rmdir(mark.c_str());
  }
}

/// Rank 0's hold on the folder during one save. The ranks write into `staging(folder)`.
class CheckpointDraft {
 public:
  static std::filesystem::path staging(const std::filesystem::path& folder) {
    return folder / ".partial";
  }

  explicit CheckpointDraft(const std::filesystem::path& folder)
      : folder_(folder), lock_(open_folder(folder)) {
    if (::flock(lock_.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      fail("cannot save a checkpoint in ", folder.string(), ": something else is saving one there");
    }
    older_ = checkpoint_names(folder);
    if (const std::error_code error = clear_staging()) {  // What a killed save left.
      fail("cannot remove ", staging(folder).string(), ": ", error.message());
    }
    make_folder(staging(folder));
  }
  CheckpointDraft(const CheckpointDraft&) = delete;
  CheckpointDraft& operator=(const CheckpointDraft&) = delete;
  ~CheckpointDraft() { clear_staging(); }

  /// Makes what is staged the newest checkpoint, removes all but one other, and returns its name.
  std::string publish(std::size_t step) const {
    const std::size_t number = older_.empty() ? 1 : save_number(older_.front()) + 1;
    std::string name = padded(number, 6) + "-step-" + std::to_string(step);
    sync_folder(staging(folder_));
    if (::rename(staging(folder_).c_str(), (folder_ / name).c_str()) != 0) {
      lock_.refuse("publish a checkpoint in", errno);
    }
    sync_folder(folder_);
    bool kept_one = false;
    for (const std::string& old : older_) {
      if (!kept_one && !is_present(folder_ / old / "damaged")) {
        kept_one = true;
      } else if (::rename((folder_ / old).c_str(), staging(folder_).c_str()) == 0) {
        clear_staging();
      }
    }
    return name;
  }

 private:
  static File open_folder(const std::filesystem::path& folder) {
    make_folder(folder);
    return {folder.string(), O_RDONLY | O_DIRECTORY};
  }

  std::error_code clear_staging() const {
    std::error_code error;
    std::filesystem::remove_all(staging(folder_), error);
    return error;
  }

  std::filesystem::path folder_;
  File lock_;
  std::vector<std::string> older_;
};

}  // namespace lockstep::detail
