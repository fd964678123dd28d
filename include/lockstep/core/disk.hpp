#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "lockstep/core/file.hpp"
#include "lockstep/core/worker.hpp"

namespace lockstep::detail {

/// One rank's offload file, and the thread that reads ahead in it and writes behind. The file loses
/// its name at once, so runs can share a folder and not even a killed one leaves anything there.
/// A dry run has no file, and only counts the bytes.
class Disk {
 public:
  explicit Disk(const std::string& folder);

  /// Returns the offset of `bytes` zeros. They are allocated now, so a later write has room.
  std::size_t reserve(std::size_t bytes);

  std::size_t size() const { return end_; }
  const File& file() const { return *file_; }
  Worker& worker() { return worker_; }

 private:
  static File create(const std::string& folder);

  std::unique_ptr<File> file_;
  std::size_t end_ = 0;
  Worker worker_{Lane::disk};
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/disk.ipp"
#endif
