#include "trainer/run/locked_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <string>
#include <system_error>

#include "lockstep/data/run_files.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

LockedFolder::LockedFolder(const std::filesystem::path& name, bool lock)
    : name_(name), path_(name) {
  std::error_code cause;
  made_folder_ = lock && std::filesystem::create_directories(name, cause);
  if (cause) {
    fail("cannot make the folder ", name.string(), " for --out: ", cause.message());
  }
  folder_ = ::open(name.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder_ < 0) {
    cause.assign(errno, std::generic_category());
    fail("cannot open --out ", name.string(), ": ", cause.message(),
         lock ? "" : ". It must be on a file system that all processes share");
  }
  if (const std::filesystem::path anchor = concat(descriptor_folder, folder_, "/");
      std::filesystem::is_directory(anchor, cause)) {
    path_ = anchor;
  }
  try {
    if (lock) {
      take_lock();
    }
  } catch (...) {
    release();
    throw;
  }
}

void LockedFolder::take_lock() {
  constexpr int flags = O_RDWR | O_NOFOLLOW | O_CLOEXEC;
  lock_ = ::openat(folder_, run_files::lock, flags | O_CREAT | O_EXCL, 0666);
  const bool is_new = lock_ >= 0;
  if (!is_new && errno == EEXIST) {
    lock_ = ::openat(folder_, run_files::lock, flags);
  }
  if (lock_ < 0) {
    const std::error_code cause(errno, std::generic_category());
    fail("cannot open ", (name_ / run_files::lock).string(), ": ", cause.message());
  }
  // A file system that has no locks fails in some other way, and is let through.
  if (::flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("another run is writing to ", name_.string(),
         ". Wait for it to end, or give another --out");
  }
  made_lock_ = is_new;
}

void LockedFolder::release() {
  if (!kept_ && made_lock_) {
    ::unlinkat(folder_, run_files::lock, 0);
  }
  for (const int descriptor : {lock_, folder_}) {
    if (descriptor >= 0) {
      ::close(descriptor);
    }
  }
  if (!kept_ && made_folder_) {
    ::rmdir(name_.c_str());
  }
}

}  // namespace lockstep::trainer
