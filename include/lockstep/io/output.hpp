#pragma once

// Files and model folders that appear whole or not at all.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/data/run_files.hpp"
#include "lockstep/data/staging.hpp"
#include "lockstep/io/inputs.hpp"
#include "lockstep/io/owned_files.hpp"

namespace lockstep {

/// Writes a file atomically: nothing at `path` changes until `commit`.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path) : out_(path) {}

  /// After `commit` it goes on adding to the published file, as a log needs.
  void append(std::span<const std::byte> bytes) {
    out_.file().write(size_, bytes);
    size_ += bytes.size();
  }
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
inline void write_owned_file(const std::filesystem::path& path,
                             const std::function<void(const std::filesystem::path&)>& write) {
  using namespace detail;
  const std::string name = replaceable(path).filename();
  const Staging staging(path, Staging::Kind::folder);
  OwnedFiles owned(staging.path().parent_path(), Staging::hidden_name(path));
  const auto check = [&] {
    const std::string now = owned.checksum_now(name);
    if (is_present(path) && !owned.is_listed(name, now) && now != Checksum().text()) {
      fail("cannot replace ", path.string(), ": nothing proves that Lockstep wrote it as it is ",
           "now. Move or remove it yourself, or write to another name");
    }
  };
  check();
  write(staging.path() / name);
  check();
  const std::string checksum = checksum_of(open_regular(staging.path() / name));
  keep_permissions(path, staging.path() / name);
  owned.move_in(staging.path(), {name}, {{name, checksum}});
}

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

  void write(const std::string& name, std::string_view bytes) const {
    detail::make_folder((*this / name).parent_path());
    detail::write_file(*this / name, bytes);
  }

  /// Takes the tokenizer, chat templates and generation settings of the model in `source`, in place
  /// of those that the folder has. If `source` is the folder itself, they stay.
  void copy_companions(const std::filesystem::path& source) {
    std::error_code ignored;
    if (std::filesystem::equivalent(source, folder_, ignored)) {
      return;
    }
    std::vector<std::filesystem::path> displaced;
    for (const std::string& name : detail::model_files(folder_)) {
      displaced.push_back(folder_ / name);
    }
    protect_inputs({.models = {source}}, displaced);
    replaces_companions_ = true;
    for (const char* name : detail::companion_files) {
      copy(source, name);
    }
    const std::filesystem::path templates = detail::templates_folder;
    for (const std::string& name : detail::names_in_folder(source / templates)) {
      if (!detail::is_folder(source / templates / name)) {
        copy(source, templates / name);
      }
    }
  }

  /// Publishes the files. New weights replace all earlier weights, adapters and their configs.
  /// Files in the way that Lockstep did not write are moved to a subfolder. Returns that subfolder,
  /// or an empty path.
  std::filesystem::path commit() {
    detail::OwnedFiles staged(staging_.path());
    Checksums incoming;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(staging_.path())) {
      if (entry.is_regular_file()) {
        const std::string name = entry.path().lexically_relative(staging_.path());
        incoming[name] = staged.checksum_now(name);
      }
    }
    if (!is_new_) {
      return merge(incoming);
    }
    staged.adopt(incoming);
    staging_.publish(folder_.filename());
    return {};
  }

 private:
  using Checksums = detail::OwnedFiles::Checksums;

  /// A new folder is staged in its parent. Files for an existing folder are staged inside it.
  std::filesystem::path staging_target() const {
    if (!is_new_) {
      return folder_ / "model";
    }
    if (detail::is_present(folder_)) {
      detail::fail("cannot make the folder ", folder_.string(), ": something else has that name");
    }
    detail::make_folder(folder_.parent_path());
    return folder_;
  }

  void copy(const std::filesystem::path& source, const std::filesystem::path& name) const {
    if (!detail::is_present(source / name)) {
      return;
    }
    detail::make_folder((*this / name).parent_path());
    detail::copy_file_atomically(source / name, *this / name);
  }

  /// Files of an earlier model that would be taken for part of this one.
  std::vector<std::string> stale_files(const Checksums& incoming) const {
    const bool has_weights = std::any_of(incoming.begin(), incoming.end(), [](const auto& file) {
      return detail::is_weights_name(file.first);
    });
    std::vector<std::string> names = detail::model_files(folder_);
    std::erase_if(names, [&](const std::string& name) {
      return incoming.contains(name) ||
             !(detail::is_companion_name(name) ? replaces_companions_ : has_weights);
    });
    return names;
  }

  /// A single changed file takes one rename. With more, the config is removed first and restored
  /// last, so that a kill in between leaves a folder that fails to load, never a mixture of two
  /// models.
  std::filesystem::path merge(const Checksums& incoming) const {
    detail::OwnedFiles owned(folder_);
    const std::string templates(detail::templates_folder);
    if (replaces_companions_ && !detail::is_real_folder(folder_ / templates)) {
      owned.discard(templates);  // Nothing is written through a link.
    }
    std::vector<std::string> leaving = stale_files(incoming);
    std::vector<std::string> arriving;
    for (const auto& [name, checksum] : incoming) {
      detail::keep_permissions(folder_ / name, *this / name);
      if (const std::string now = owned.checksum_now(name); now != checksum) {
        arriving.push_back(name);
        if (!owned.is_listed(name, now) && detail::is_present(folder_ / name)) {
          leaving.push_back(name);
        }
      }
    }
    const bool several = leaving.size() + arriving.size() > 1;
    for (const auto& file : incoming) {
      if (several && detail::is_config_name(file.first)) {
        leaving.push_back(file.first);
        std::erase(arriving, file.first);
        arriving.push_back(file.first);
      }
    }
    std::partition(leaving.begin(), leaving.end(), detail::is_config_name);

    for (const std::string& name : leaving) {
      owned.discard(name);
    }
    owned.move_in(staging_.path(), arriving, incoming);
    return owned.aside();
  }

  std::filesystem::path folder_;
  bool is_new_;
  detail::Staging staging_;
  bool replaces_companions_ = false;
};

}  // namespace lockstep
