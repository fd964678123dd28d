#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// An open file, read and written at explicit offsets. Every failure names the file and the cause.
class File {
 public:
  /// `flags` are those of open(2).
  File(const std::string& path, int flags)
      : File(::open(path.c_str(), flags | O_CLOEXEC, 0666), path) {}

  /// Takes over `descriptor`, the result of a call that has just opened `name` or failed to.
  File(int descriptor, const std::string& name) : descriptor_(descriptor) {
    const int cause = errno;
    name_ = name;
    if (descriptor_ < 0) {
      refuse("open", cause);
    }
  }
  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&&) = delete;
  ~File() {
    if (descriptor_ >= 0) {
      ::close(descriptor_);
    }
  }

  int descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }

  std::size_t size() const {
    struct stat status {};
    if (::fstat(descriptor_, &status) != 0) {
      refuse("inspect", errno);
    }
    return static_cast<std::size_t>(status.st_size);
  }

  void read(std::size_t offset, std::span<std::byte> bytes) const {
    transfer("read", offset, bytes, ::pread);
  }

  void write(std::size_t offset, std::span<const std::byte> bytes) const {
    transfer("write", offset, bytes, ::pwrite);
  }

  void sync() const {
    if (::fsync(descriptor_) != 0) {
      refuse("sync", errno);
    }
  }

  [[noreturn]] void refuse(std::string_view verb, int cause) const {
    fail("cannot ", verb, " ", name_, ": ", std::generic_category().message(cause));
  }

 private:
  template <class Byte, class Call>
  void transfer(std::string_view verb, std::size_t offset, std::span<Byte> bytes, Call call) const {
    while (!bytes.empty()) {
      const ssize_t moved =
          call(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (moved > 0) {
        offset += static_cast<std::size_t>(moved);
        bytes = bytes.subspan(static_cast<std::size_t>(moved));
      } else if (moved == 0) {
        fail("cannot ", verb, " ", name_, ": it is cut short before byte ", offset + bytes.size());
      } else if (errno != EINTR) {
        refuse(verb, errno);
      }
    }
  }

  int descriptor_;
  std::string name_;
};

}  // namespace lockstep::detail
