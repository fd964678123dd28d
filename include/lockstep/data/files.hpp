#pragma once

#include <sys/file.h>

#include <bit>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "lockstep/core/error.hpp"
#include "lockstep/core/file.hpp"

namespace lockstep::detail {

static_assert(std::endian::native == std::endian::little, "Lockstep's files are little-endian");

/// True for a broken link too, so that opening it reports the fault instead of passing it over.
inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

inline bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

inline bool is_regular(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

/// Opens a file to read at any offset. A pipe is refused, not waited on.
inline File open_regular(const std::filesystem::path& path) {
  File file(path.string(), O_RDONLY | O_NONBLOCK);
  if (!is_regular(path)) {
    fail("cannot read ", path.string(), ": it is ", is_folder(path) ? "a folder, " : "",
         "not a regular file");
  }
  return file;
}

/// The first `count` bytes, or all of a shorter file.
inline std::string read_head(const File& file, std::size_t count) {
  std::string head(std::min(count, file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span{head}));
  return head;
}

/// Makes the names in a folder durable, as after a rename.
inline void sync_folder(const std::filesystem::path& path) {
  const File folder(path.empty() ? "." : path.string(), O_RDONLY | O_DIRECTORY);
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(folder.descriptor()) != 0 && errno != EINVAL) {
    folder.refuse("sync", errno);
  }
}

/// Makes a folder and those above it, durably, unless they exist.
inline void make_folder(const std::filesystem::path& path) {
  if (path.empty() || is_folder(path)) {
    return;
  }
  make_folder(path.parent_path());
  const int cause = ::mkdir(path.c_str(), 0777) == 0 ? 0 : errno;
  if (!is_folder(path)) {
    fail("cannot make the folder ", path.string(), ": ", std::generic_category().message(cause));
  }
  sync_folder(path.parent_path());
}

/// A file that appears at its path whole or not at all. Until `commit` it has a hidden name, always
/// the same one, so that the next writer reuses whatever a killed one left behind.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path)
      : path_(path), partial_(partial_path(path)), file_(create(partial_, path_)) {
    struct stat opened {};
    struct stat named {};
    const bool busy = ::flock(file_.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    // Another writer may also have published this very file between our open and our lock.
    if (busy || ::fstat(file_.descriptor(), &opened) != 0 ||
        ::stat(partial_.c_str(), &named) != 0 || opened.st_ino != named.st_ino) {
      fail("cannot write ", path.string(), ": something else is writing it");
    }
    if (::ftruncate(file_.descriptor(), 0) != 0) {
      file_.refuse("write", errno);
    }
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    if (!committed_) {
      ::unlink(partial_.c_str());
    }
  }

  const File& file() const { return file_; }

  void commit() {
    file_.sync();
    if (::rename(partial_.c_str(), path_.c_str()) != 0) {
      file_.refuse("write", errno);
    }
    committed_ = true;
    sync_folder(path_.parent_path());
  }

 private:
  static std::filesystem::path partial_path(const std::filesystem::path& path) {
    std::error_code ignored;
    // A rename would replace a device, or a link such as /dev/stdout, instead of writing to it.
    if ((std::filesystem::exists(path, ignored) && !is_regular(path)) ||
        path.parent_path() == "/dev") {
      fail("cannot write ", path.string(), ": it is ", is_folder(path) ? "a folder, " : "",
           "not a regular file");
    }
    return path.parent_path() / ("." + path.filename().string() + ".partial");
  }

  static File create(const std::filesystem::path& partial, const std::filesystem::path& path) {
    const std::string name = path.string();
    return {::open(partial.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666), name};
  }

  std::filesystem::path path_;
  std::filesystem::path partial_;
  File file_;
  bool committed_ = false;
};

inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile out(path);
  out.file().write(0, std::as_bytes(std::span{bytes}));
  out.commit();
}

}  // namespace lockstep::detail
