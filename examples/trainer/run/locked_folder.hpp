#pragma once

#include <filesystem>

namespace lockstep::trainer {

/// A hold on a run's folder itself, and not on its name, which someone may give to another.
class LockedFolder {
 public:
  /// With `lock`, it makes the folder and locks it until the process ends, however it ends. Under
  /// MPI the first process does that, and the others then only open it.
  LockedFolder(const std::filesystem::path& name, bool lock);

  LockedFolder(const LockedFolder&) = delete;
  LockedFolder& operator=(const LockedFolder&) = delete;
  /// Unless `keep` was called, it takes away the lock file and the folder, if it made them.
  ~LockedFolder() { release(); }

  /// Leads to this folder wherever it is moved.
  const std::filesystem::path& path() const { return path_; }

  void keep() { kept_ = true; }

 private:
  void take_lock();
  void release();

  std::filesystem::path name_;
  std::filesystem::path path_;
  int folder_ = -1;
  int lock_ = -1;
  bool made_folder_ = false;
  bool made_lock_ = false;
  bool kept_ = false;
};

}  // namespace lockstep::trainer
