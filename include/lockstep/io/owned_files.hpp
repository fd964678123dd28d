#pragma once

// Lockstep removes or replaces only what it has listed as its own. Each line of a folder's list has
// a checksum and a name, as `xxhsum` writes them. A run keeps the list in its record, and any other
// folder in a hidden file.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "lockstep/data/files.hpp"
#include "lockstep/data/run_files.hpp"

namespace lockstep::detail {

/// The files that Lockstep wrote in one folder. Names are relative to it.
class OwnedFiles {
 public:
  using Checksums = std::map<std::string, std::string>;  ///< By name.

  explicit OwnedFiles(const std::filesystem::path& folder)
      : OwnedFiles(folder,
                   is_present(folder / run_files::record) ? run_files::record : run_files::list) {}

  OwnedFiles(std::filesystem::path folder, const std::string& list);

  /// The line for a file that keeps growing, and so has no checksum.
  static std::string growing_line(const std::string& name) { return "-  " + name; }

  std::vector<std::string> lines() const;

  bool lists(const std::string& name) const { return checksums_.contains(name); }

  /// Whether `name` is a file that Lockstep wrote, and that nobody has changed since.
  bool owns(const std::string& name) const;

  /// Frees a name: removes the file if it is owned, and otherwise sets aside whatever is there.
  void discard(const std::string& name);

  /// Removes every owned file, and then the folder if nothing else is in it.
  void discard_all();

  /// Moves `name` into a new subfolder, `set-aside-N`, where no loader looks.
  void set_aside(const std::string& name);

  /// Where this object has set things aside, or an empty path if it has not.
  const std::filesystem::path& aside() const { return aside_; }

  /// Moves the files `names`, in that order, from the folder `staging` into this one.
  void move_in(const std::filesystem::path& staging, const std::vector<std::string>& names,
               const Checksums& incoming);

  /// Empty for a link, a folder or a missing file.
  std::string checksum_now(const std::string& name) const;

  bool is_listed(const std::string& name, const std::string& checksum) const;

  /// Lists files that are already in the folder.
  void adopt(const Checksums& files);

 private:
  bool in_record() const { return list_.filename() == run_files::record; }

  std::string list_text() const;
  void save() const;

  std::filesystem::path folder_;
  std::filesystem::path list_;
  std::multimap<std::string, std::string> checksums_;  // Two for a file that is being replaced.
  std::filesystem::path aside_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/owned_files.ipp"
#endif
