#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/file.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

static_assert(std::endian::native == std::endian::little, "Lockstep's files are little-endian");

/// True for a broken link too, so that it is opened and reported instead of skipped.
inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

inline bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

inline bool is_regular(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

inline bool is_link(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_symlink(path, ignored);
}

inline bool is_real_folder(const std::filesystem::path& path) {
  return is_folder(path) && !is_link(path);
}

/// The names in a folder, sorted bytewise. Empty if it is missing or is not a folder.
inline std::vector<std::string> names_in_folder(const std::filesystem::path& folder) {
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

/// Opens a file for random access. A pipe is refused without blocking.
inline File open_regular(const std::filesystem::path& path) {
  File file(path.string(), O_RDONLY | O_NONBLOCK);
  if (!is_regular(path)) {
    fail("cannot read ", path.string(), ": it is ", is_folder(path) ? "a folder, " : "",
         "not a regular file");
  }
  return file;
}

/// The first `count` bytes, or all of a shorter file.
inline std::string read_head(const File& file, std::size_t count) {
  std::string head(std::min(count, file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span{head}));
  return head;
}

/// Calls `visit(bytes)` on all of a file, in blocks that stay in the cache.
template <class Visit>
void for_each_block(const File& file, Visit&& visit) {
  std::vector<std::byte> buffer;
  for_each_window({0, file.size()}, std::size_t{1} << 18U, [&](Range window) {
    buffer.resize(window.size());
    file.read(window.begin, buffer);
    visit(std::span<const std::byte>(buffer));
  });
}

/// Makes the names in a folder durable, as after a rename.
inline void sync_folder(const File& folder) {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(folder.descriptor()) != 0 && errno != EINVAL) {
    folder.refuse("sync", errno);
  }
}

inline void sync_folder(const std::filesystem::path& path) {
  sync_folder(File(path.empty() ? "." : path.string(), O_RDONLY | O_DIRECTORY));
}

/// Makes a folder and those above it, durably, unless they exist.
inline void make_folder(const std::filesystem::path& path) {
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

inline void remove_file(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::remove(path, error); error) {
    fail("cannot remove ", path.string(), ": ", error.message());
  }
}

inline void rename_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code error;
  if (std::filesystem::rename(from, to, error); error) {
    fail("cannot move ", from.string(), " to ", to.string(), ": ", error.message());
  }
}

/// Sixteen lower-case hexadecimal digits, padded with zeros.
inline std::string hex_digits(std::uint64_t value) {
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) {
    digits += "0123456789abcdef"[(value >> shift) & 15U];
  }
  return digits;
}

}  // namespace lockstep::detail
