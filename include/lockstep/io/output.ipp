#pragma once

#include <algorithm>
#include <system_error>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/io/checksum.hpp"
#include "lockstep/io/output.hpp"

namespace lockstep {

LOCKSTEP_INLINE void OutputFile::append(std::span<const std::byte> bytes) {
  out_.file().write(size_, bytes);
  size_ += bytes.size();
}

LOCKSTEP_INLINE void write_owned_file(
    const std::filesystem::path& path,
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

LOCKSTEP_INLINE void detail::remove_owned_file(const std::filesystem::path& path) {
  OwnedFiles owned(std::filesystem::absolute(path).parent_path(), Staging::hidden_name(path));
  if (owned.owns(path.filename())) {
    owned.discard(path.filename());
  }
}

LOCKSTEP_INLINE void OutputFolder::write(const std::string& name, std::string_view bytes) const {
  detail::make_folder((*this / name).parent_path());
  detail::write_file(*this / name, bytes);
}

LOCKSTEP_INLINE void OutputFolder::copy_companions(const std::filesystem::path& source) {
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

LOCKSTEP_INLINE std::filesystem::path OutputFolder::commit() {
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

LOCKSTEP_INLINE std::filesystem::path OutputFolder::staging_target() const {
  if (!is_new_) {
    return folder_ / "model";
  }
  if (detail::is_present(folder_)) {
    detail::fail("cannot make the folder ", folder_.string(), ": something else has that name");
  }
  detail::make_folder(folder_.parent_path());
  return folder_;
}

LOCKSTEP_INLINE void OutputFolder::copy(const std::filesystem::path& source,
                                        const std::filesystem::path& name) const {
  if (!detail::is_present(source / name)) {
    return;
  }
  detail::make_folder((*this / name).parent_path());
  detail::copy_file_atomically(source / name, *this / name);
}

LOCKSTEP_INLINE std::vector<std::string> OutputFolder::stale_files(
    const Checksums& incoming) const {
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

LOCKSTEP_INLINE std::filesystem::path OutputFolder::merge(const Checksums& incoming) const {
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

}  // namespace lockstep
