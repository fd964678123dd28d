#pragma once

// An output is written under a hidden name beside its place, and then renamed, so that it appears
// whole or not at all.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "lockstep/core/file.hpp"

namespace lockstep::detail {

/// False only if someone else holds the lock. True on a file system that has no locks.
bool try_lock(const File& file);

/// A new file or folder named `.TARGET.lockstep-DIGITS`, which is removed unless it is published.
/// No name is used twice, because an NFS client may cache an old one for a minute. The writer holds
/// a lock on it, so an unlocked one is the leftover of a killed process.
class Staging {
 public:
  enum class Kind : std::uint8_t { file, folder };

  /// Also removes what killed writers of the same target left.
  Staging(const std::filesystem::path& target, Kind kind);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() { remove(); }

  /// `.TARGET.lockstep`
  static std::string hidden_name(const std::filesystem::path& target);

  std::filesystem::path path() const { return folder_ / name_; }
  const File& file() const { return entry_; }

  /// Durably renames it to `name`, in the folder where it was made, even if that has been moved.
  void publish(const std::string& name) const;

 private:
  static constexpr std::size_t digits = 16;

  static std::string prefix_for(const std::filesystem::path& target);
  static std::string random_digits();

  /// Errors name `target`, which is the path that the caller knows.
  static File open_at(int folder, const std::filesystem::path& path, int flags,
                      const std::filesystem::path& target);

  File create(const std::filesystem::path& target, Kind kind) const;

  /// Removes the staging entries of killed writers. Returns false if a live writer has one.
  bool remove_leftovers(const std::string& prefix) const;

  /// Once it is published, its name is gone and this does nothing.
  void remove() const;

  std::filesystem::path folder_;
  std::string name_;
  File parent_;
  File entry_;
};

/// Returns `path`, or throws if it is a folder, a device or anything else but a regular file.
const std::filesystem::path& replaceable(const std::filesystem::path& path);

/// Copies the permissions of `old` to its replacement, so that a private file stays private.
void keep_permissions(const std::filesystem::path& old, const std::filesystem::path& fresh);

/// A file that appears at its path whole or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);

  const File& file() const { return staging_.file(); }

  void commit();

 private:
  std::string name_;
  Staging staging_;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);
void copy_file_atomically(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/staging.ipp"
#endif
