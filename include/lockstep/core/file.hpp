#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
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
  File(int descriptor, const std::string& name);
  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }

  std::size_t size() const;
  void read(std::size_t offset, std::span<std::byte> bytes) const;
  void write(std::size_t offset, std::span<const std::byte> bytes) const;
  void sync() const;
  [[noreturn]] void refuse(std::string_view verb, int cause) const;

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

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/file.ipp"
#endif
