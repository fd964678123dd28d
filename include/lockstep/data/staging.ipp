#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <span>
#include <system_error>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/staging.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool try_lock(const File& file) {
  return ::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

LOCKSTEP_INLINE Staging::Staging(const std::filesystem::path& target, Kind kind)
    : folder_(target.has_parent_path() ? target.parent_path() : "."),
      name_(prefix_for(target) + random_digits()),
      parent_(open_at(AT_FDCWD, folder_, O_RDONLY | O_DIRECTORY, target)),
      entry_(create(target, kind)) {
  try_lock(entry_);
  if (!remove_leftovers(prefix_for(target))) {
    remove();
    fail("cannot write ", target.string(), ": something else is writing it");
  }
}

LOCKSTEP_INLINE std::string Staging::hidden_name(const std::filesystem::path& target) {
  constexpr std::size_t most_bytes = 200;  // Leaves room for the rest within a name's 255.
  return "." + target.filename().string().substr(0, most_bytes) + ".lockstep";
}

LOCKSTEP_INLINE void Staging::publish(const std::string& name) const {
  if (::renameat(parent_.descriptor(), name_.c_str(), parent_.descriptor(), name.c_str()) != 0) {
    entry_.refuse("write", errno);
  }
  sync_folder(parent_);
}

LOCKSTEP_INLINE std::string Staging::prefix_for(const std::filesystem::path& target) {
  return hidden_name(target) + "-";
}

LOCKSTEP_INLINE std::string Staging::random_digits() {
  std::random_device source;
  return hex_digits(std::uniform_int_distribution<std::uint64_t>()(source));
}

LOCKSTEP_INLINE File Staging::open_at(int folder, const std::filesystem::path& path, int flags,
                                      const std::filesystem::path& target) {
  return {::openat(folder, path.c_str(), flags | O_CLOEXEC, 0666), target.native()};
}

LOCKSTEP_INLINE File Staging::create(const std::filesystem::path& target, Kind kind) const {
  if (kind == Kind::folder && ::mkdirat(parent_.descriptor(), name_.c_str(), 0777) != 0) {
    parent_.refuse("write", errno);
  }
  const int flags = kind == Kind::folder ? O_RDONLY | O_DIRECTORY : O_RDWR | O_CREAT | O_EXCL;
  return open_at(parent_.descriptor(), name_, flags, target);
}

LOCKSTEP_INLINE bool Staging::remove_leftovers(const std::string& prefix) const {
  std::error_code ignored;
  for (const std::string& name : names_in_folder(folder_)) {
    const std::filesystem::path other = folder_ / name;
    if (name == name_ || !name.starts_with(prefix) || name.size() != prefix.size() + digits) {
      continue;
    }
    const int access = is_folder(other) ? O_RDONLY : O_RDWR;  // NFS locks only what is writable.
    const int descriptor = ::open(other.c_str(), access | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor >= 0) {
      if (!try_lock(File(descriptor, name))) {
        return false;
      }
      std::filesystem::remove_all(other, ignored);
    }
  }
  return true;
}

LOCKSTEP_INLINE void Staging::remove() const {
  if (::unlinkat(parent_.descriptor(), name_.c_str(), 0) != 0) {
    std::error_code ignored;
    std::filesystem::remove_all(path(), ignored);
  }
}

LOCKSTEP_INLINE const std::filesystem::path& replaceable(const std::filesystem::path& path) {
  std::error_code ignored;
  // A rename would replace a device, or a link such as /dev/stdout, instead of writing to it.
  if ((std::filesystem::exists(path, ignored) && !is_regular(path)) ||
      path.parent_path() == "/dev" || !path.has_filename()) {
    fail("cannot write ", path.string(), ": it is ", is_folder(path) ? "a folder, " : "",
         "not a regular file");
  }
  return path;
}

LOCKSTEP_INLINE void keep_permissions(const std::filesystem::path& old,
                                      const std::filesystem::path& fresh) {
  std::error_code ignored;
  if (is_regular(old)) {
    std::filesystem::permissions(fresh, std::filesystem::status(old, ignored).permissions(),
                                 ignored);
  }
}

LOCKSTEP_INLINE AtomicFile::AtomicFile(const std::filesystem::path& path)
    : name_(replaceable(path).filename()), staging_(path, Staging::Kind::file) {
  keep_permissions(path, staging_.path());
}

LOCKSTEP_INLINE void AtomicFile::commit() {
  file().sync();
  staging_.publish(name_);
}

LOCKSTEP_INLINE void write_file(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile out(path);
  out.file().write(0, std::as_bytes(std::span{bytes}));
  out.commit();
}

LOCKSTEP_INLINE void copy_file_atomically(const std::filesystem::path& from,
                                          const std::filesystem::path& to) {
  AtomicFile out(to);
  std::size_t done = 0;
  for_each_block(open_regular(from), [&](std::span<const std::byte> bytes) {
    out.file().write(done, bytes);
    done += bytes.size();
  });
  out.commit();
}

}  // namespace lockstep::detail
