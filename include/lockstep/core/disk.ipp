#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "lockstep/core/context.hpp"
#include "lockstep/core/disk.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Disk::Disk(const std::string& folder) {
  if (!dry_run()) {
    file_ = std::make_unique<File>(create(folder));
  }
}

LOCKSTEP_INLINE std::size_t Disk::reserve(std::size_t bytes) {
  const std::size_t offset = end_;
  const int cause = bytes == 0 || !file_
                        ? 0
                        : posix_fallocate(file_->descriptor(), static_cast<off_t>(offset),
                                          static_cast<off_t>(bytes));
  if (cause != 0) {
    file_->refuse(concat("make room for ", bytes, " more bytes in"), cause);
  }
  end_ += round_up(bytes, cache_line);
  return offset;
}

LOCKSTEP_INLINE File Disk::create(const std::string& folder) {
  // By hand, because <filesystem> would lengthen every program's compile.
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    const std::string parent = folder.substr(0, end);
    const int cause = ::mkdir(parent.c_str(), 0777) == 0 ? 0 : errno;
    if (struct stat status{}; ::stat(parent.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
      fail("cannot make the offload folder ", folder, ": ",
           std::generic_category().message(cause == EEXIST ? ENOTDIR : cause));
    }
  }
  const std::string name = "a file in the offload folder " + folder;
  std::string path = folder + "/lockstep-offload-XXXXXX";
  File file(mkostemp(path.data(), O_CLOEXEC), name);
  ::unlink(path.c_str());
  return file;
}

}  // namespace lockstep::detail
