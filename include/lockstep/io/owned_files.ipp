#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <sstream>
#include <system_error>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/staging.hpp"
#include "lockstep/io/checksum.hpp"
#include "lockstep/io/owned_files.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE OwnedFiles::OwnedFiles(std::filesystem::path folder, const std::string& list)
    : folder_(std::move(folder)), list_(folder_ / list) {
  std::string text = list_text();
  if (in_record()) {
    const Json record = Json::parse(std::exchange(text, ""), nullptr, false);
    for (const Json& line : member(record, "files")) {
      text += line.is_string() ? line.get<std::string>() + '\n' : "";
    }
  }
  std::istringstream stream(text);
  for (std::string checksum, name;
       stream >> checksum && stream.ignore(2) && std::getline(stream, name);) {
    checksums_.emplace(name, checksum);
  }
}

LOCKSTEP_INLINE std::vector<std::string> OwnedFiles::lines() const {
  std::vector<std::string> found;
  found.reserve(checksums_.size());
  for (const auto& [name, checksum] : checksums_) {
    found.push_back(concat(checksum, "  ", name));
  }
  return found;
}

LOCKSTEP_INLINE bool OwnedFiles::owns(const std::string& name) const {
  return lists(name) && (is_listed(name, "-") || is_listed(name, checksum_now(name)));
}

LOCKSTEP_INLINE void OwnedFiles::discard(const std::string& name) {
  if (owns(name)) {
    remove_file(folder_ / name);
  } else if (is_present(folder_ / name)) {
    set_aside(name);
  }
  if (const std::filesystem::path above = std::filesystem::path(name).parent_path();
      !above.empty()) {
    ::rmdir((folder_ / above).c_str());  // Only if it is now empty.
  }
  if (checksums_.erase(name) != 0) {
    save();
  }
}

LOCKSTEP_INLINE void OwnedFiles::discard_all() {
  // Take names from the folder, since a damaged list could name any path.
  for (const std::string& name : model_files(folder_)) {
    if (owns(name)) {
      discard(name);
    }
  }
  for (const std::string& name : names_in_folder(folder_)) {
    if (owns(name)) {
      discard(name);
    }
  }
  ::rmdir(folder_.c_str());
}

LOCKSTEP_INLINE void OwnedFiles::set_aside(const std::string& name) {
  namespace fs = std::filesystem;
  for (std::size_t number = 1; aside_.empty(); ++number) {
    const fs::path candidate = folder_ / concat(set_aside_prefix, number);
    if (::mkdir(candidate.c_str(), 0777) == 0) {
      aside_ = candidate;
    } else if (const int cause = errno; cause != EEXIST) {
      fail("cannot make ", candidate.string(), ": ", std::generic_category().message(cause));
    }
  }
  const fs::path from = folder_ / name;
  const fs::path to = aside_ / name;
  make_folder(to.parent_path());
  std::error_code error;
  // A relative link, as in the Hugging Face cache, is rewritten to reach its target from the
  // subfolder. The new link avoids the old link's folder, which may be removed.
  if (const fs::path target = fs::read_symlink(from, error); !error && target.is_relative()) {
    const fs::path way =
        fs::relative((from.parent_path() / target).parent_path(), to.parent_path(), error);
    if (fs::create_symlink(way / target.filename(), to, error); !error) {
      remove_file(from);
      return;
    }
  }
  rename_file(from, to);
}

LOCKSTEP_INLINE void OwnedFiles::move_in(const std::filesystem::path& staging,
                                         const std::vector<std::string>& names,
                                         const Checksums& incoming) {
  if (names.empty()) {
    return;
  }
  for (const std::string& name : names) {
    checksums_.emplace(name, incoming.at(name));
  }
  save();  // Lists the old and new checksums, so a kill at any point leaves the file owned.
  for (const std::string& name : names) {
    make_folder((folder_ / name).parent_path());
    rename_file(staging / name, folder_ / name);
    checksums_.erase(name);
    checksums_.emplace(name, incoming.at(name));
  }
  save();
}

LOCKSTEP_INLINE std::string OwnedFiles::checksum_now(const std::string& name) const {
  const std::filesystem::path path = folder_ / name;
  return is_regular(path) && !is_link(path) ? checksum_of(open_regular(path)) : "";
}

LOCKSTEP_INLINE bool OwnedFiles::is_listed(const std::string& name,
                                           const std::string& checksum) const {
  const auto [first, last] = checksums_.equal_range(name);
  return std::any_of(first, last, [&](const auto& entry) { return entry.second == checksum; });
}

LOCKSTEP_INLINE void OwnedFiles::adopt(const Checksums& files) {
  checksums_.insert(files.begin(), files.end());
  save();
}

LOCKSTEP_INLINE std::string OwnedFiles::list_text() const {
  return is_regular(list_) ? read_head(open_regular(list_), max_json_bytes) : "";
}

LOCKSTEP_INLINE void OwnedFiles::save() const {
  if (in_record()) {
    Json record = read_json(list_);
    record["files"] = lines();
    write_file(list_, record.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
  } else if (checksums_.empty()) {
    ::unlink(list_.c_str());
  } else {
    std::string text;
    for (const std::string& line : lines()) {
      text += line + '\n';
    }
    write_file(list_, text);
  }
}

}  // namespace lockstep::detail
