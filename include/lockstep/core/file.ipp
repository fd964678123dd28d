#pragma once

#include <sys/stat.h>

#include <system_error>

#include "lockstep/core/file.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE File::File(int descriptor, const std::string& name) : descriptor_(descriptor) {
  const int cause = errno;
  name_ = name;
  if (descriptor_ < 0) {
    refuse("open", cause);
  }
}

LOCKSTEP_INLINE File::~File() {
  if (descriptor_ >= 0) {
    ::close(descriptor_);
  }
}

LOCKSTEP_INLINE std::size_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) {
    refuse("inspect", errno);
  }
  return static_cast<std::size_t>(status.st_size);
}

LOCKSTEP_INLINE void File::read(std::size_t offset, std::span<std::byte> bytes) const {
  transfer("read", offset, bytes, ::pread);
}

LOCKSTEP_INLINE void File::write(std::size_t offset, std::span<const std::byte> bytes) const {
  transfer("write", offset, bytes, ::pwrite);
}

LOCKSTEP_INLINE void File::sync() const {
  if (::fsync(descriptor_) != 0) {
    refuse("sync", errno);
  }
}

LOCKSTEP_INLINE void File::refuse(std::string_view verb, int cause) const {
  fail("cannot ", verb, " ", name_, ": ", std::generic_category().message(cause));
}

}  // namespace lockstep::detail
