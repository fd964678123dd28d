#pragma once

// Files and model folders that appear whole or not at all.

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/data/staging.hpp"
#include "lockstep/data/token_file.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/io/inputs.hpp"
#include "lockstep/io/owned_files.hpp"

namespace lockstep {

/// Writes a file atomically: nothing at `path` changes until `commit`.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path) : out_(path) {}

  /// After `commit` it goes on adding to the published file, as a log needs.
  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span{text})); }

  void commit() { out_.commit(); }

  /// Returns once all that was appended would survive a power cut.
  void sync() const { out_.file().sync(); }

 private:
  detail::AtomicFile out_;
  std::size_t size_ = 0;
};

/// Calls `write` with a hidden path, then renames that file to `path`. It replaces only an empty
/// file, or one that an earlier call wrote and nobody has changed. The checksum that proves this is
/// kept in `.NAME.lockstep`, so writers of different files never share a list.
void write_owned_file(const std::filesystem::path& path,
                      const std::function<void(const std::filesystem::path&)>& write);

namespace detail {

/// Removes the file, if `write_owned_file` wrote it and nobody has changed it.
void remove_owned_file(const std::filesystem::path& path);

}  // namespace detail

/// Files for a model's or an adapter's folder. They are written in a hidden folder, and nothing
/// else changes until `commit`.
class OutputFolder {
 public:
  explicit OutputFolder(const std::filesystem::path& folder)
      : folder_(folder.empty() ? "." : (folder / "").parent_path()),
        is_new_(!detail::is_folder(folder_)),
        staging_(staging_target(), detail::Staging::Kind::folder) {}

  /// Where to write the file that will be `name` in the folder.
  std::filesystem::path operator/(const std::string& name) const { return staging_.path() / name; }

  void write(const std::string& name, std::string_view bytes) const;

  /// Takes the tokenizer, chat templates and generation settings of the model in `source`, in place
  /// of those that the folder has. If `source` is the folder itself, they stay.
  void copy_companions(const std::filesystem::path& source);

  /// Publishes the files. New weights replace all earlier weights, adapters and their configs.
  /// Files in the way that Lockstep did not write are moved to a subfolder. Returns that subfolder,
  /// or an empty path.
  std::filesystem::path commit();

 private:
  using Checksums = detail::OwnedFiles::Checksums;

  /// A new folder is staged in its parent. Files for an existing folder are staged inside it.
  std::filesystem::path staging_target() const;

  void copy(const std::filesystem::path& source, const std::filesystem::path& name) const;

  /// Files of an earlier model that would be taken for part of this one.
  std::vector<std::string> stale_files(const Checksums& incoming) const;

  /// A single changed file takes one rename. With more, the config is removed first and restored
  /// last, so that a kill in between leaves a folder that fails to load, never a mixture of two
  /// models.
  std::filesystem::path merge(const Checksums& incoming) const;

  std::filesystem::path folder_;
  bool is_new_;
  detail::Staging staging_;
  bool replaces_companions_ = false;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/output.ipp"
#endif
