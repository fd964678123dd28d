#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <system_error>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

LOCKSTEP_INLINE bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

LOCKSTEP_INLINE bool is_regular(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

LOCKSTEP_INLINE bool is_link(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_symlink(path, ignored);
}

LOCKSTEP_INLINE bool is_real_folder(const std::filesystem::path& path) {
  return is_folder(path) && !is_link(path);
}

LOCKSTEP_INLINE std::vector<std::string> names_in_folder(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error && error != std::errc::no_such_file_or_directory &&
      error != std::errc::not_a_directory) {
    fail("cannot list ", folder.string(), ": ", error.message());
  }
  std::sort(names.begin(), names.end());
  return names;
}

LOCKSTEP_INLINE File open_regular(const std::filesystem::path& path) {
  File file(path.string(), O_RDONLY | O_NONBLOCK);
  if (!is_regular(path)) {
    fail("cannot read ", path.string(), ": it is ", is_folder(path) ? "a folder, " : "",
         "not a regular file");
  }
  return file;
}

LOCKSTEP_INLINE std::string read_head(const File& file, std::size_t count) {
  std::string head(std::min(count, file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span{head}));
  return head;
}

LOCKSTEP_INLINE void sync_folder(const File& folder) {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(folder.descriptor()) != 0 && errno != EINVAL) {
    folder.refuse("sync", errno);
  }
}

LOCKSTEP_INLINE void sync_folder(const std::filesystem::path& path) {
  sync_folder(File(path.empty() ? "." : path.string(), O_RDONLY | O_DIRECTORY));
}

LOCKSTEP_INLINE void make_folder(const std::filesystem::path& path) {
  if (path.empty() || is_folder(path)) {
    return;
  }
  make_folder(path.parent_path());
  const int cause = ::mkdir(path.c_str(), 0777) == 0 ? 0 : errno;
  if (!is_folder(path)) {
    fail("cannot make the folder ", path.string(), ": ", std::generic_category().message(cause));
  }
  sync_folder(path.parent_path());
}

LOCKSTEP_INLINE void remove_file(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::remove(path, error); error) {
    fail("cannot remove ", path.string(), ": ", error.message());
  }
}

LOCKSTEP_INLINE void rename_file(const std::filesystem::path& from,
                                 const std::filesystem::path& to) {
  std::error_code error;
  if (std::filesystem::rename(from, to, error); error) {
    fail("cannot move ", from.string(), " to ", to.string(), ": ", error.message());
  }
}

LOCKSTEP_INLINE std::string hex_digits(std::uint64_t value) {
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) {
    digits += "0123456789abcdef"[(value >> shift) & 15U];
  }
  return digits;
}

}  // namespace lockstep::detail
