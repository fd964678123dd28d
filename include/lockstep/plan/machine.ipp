#pragma once

#include <linux/magic.h>
#include <malloc.h>
#include <sys/vfs.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <system_error>

#include "lockstep/core/cgroups.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/plan/machine.hpp"

namespace lockstep {

namespace detail {

/// The number that follows `key` at the start of a line.
inline std::optional<std::size_t> read_number(const std::filesystem::path& path,
                                              const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::size_t number = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number) {
      return number;
    }
  }
  return std::nullopt;
}

/// The bytes on a line such as "VmHWM:  120 kB" of a process's status.
inline std::size_t status_bytes(const std::filesystem::path& root, const std::string& key) {
  return read_number(root / "proc/self/status", key).value_or(0) * 1024;
}

/// Lowers `limit` to what the cgroup in `folder` leaves to a process that holds `own` bytes of it.
inline void apply_cgroup(const std::filesystem::path& folder, bool version_2, std::size_t own,
                         MemoryLimit& limit) {
  const std::string prefix = version_2 ? "" : "total_";
  // Cached files are dropped when memory is short. Files in tmpfs are not among these.
  const std::size_t cached =
      read_number(folder / "memory.stat", prefix + "inactive_file ").value_or(0) +
      read_number(folder / "memory.stat", prefix + "active_file ").value_or(0);
  const std::size_t used =
      read_number(folder / (version_2 ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  const std::size_t others = used - std::min(used, cached + own);
  // Past memory.high a process is not killed, but slowed to a crawl. "max" is no number.
  for (const std::string name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (const std::optional<std::size_t> most = read_number(folder / name)) {
      if (const std::size_t left = *most - std::min(*most, others); left < limit.bytes) {
        limit = {left, "the room under the cgroup's " + name};
      }
    }
  }
}

/// `path`, or if it does not exist yet, the folder in which it would be made.
inline std::filesystem::path nearest_existing(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::path found = std::filesystem::absolute(path, ignored);
  while (found.has_relative_path() && !std::filesystem::exists(found, ignored)) {
    found = found.parent_path();
  }
  return found;
}

LOCKSTEP_INLINE std::size_t resident_memory() {
  return status_bytes("/", "VmRSS:");
}

LOCKSTEP_INLINE std::size_t peak_resident_during(const std::function<void()>& work) {
  constexpr std::size_t noise = std::size_t{8} << 20U;  // Less would only make equal plans differ.
  const std::size_t before = status_bytes("/", "VmHWM:");
  work();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  const std::size_t after = status_bytes("/", "VmHWM:");
  return after > before + noise && !sanitized ? after : 0;
}

LOCKSTEP_INLINE bool has_exceeded_memory(std::size_t bytes) {
  return !sanitized && status_bytes("/", "VmHWM:") > bytes;
}

LOCKSTEP_INLINE bool is_in_memory(const std::filesystem::path& folder) {
  struct statfs system {};
  return !folder.empty() && statfs(nearest_existing(folder).c_str(), &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

LOCKSTEP_INLINE std::optional<std::size_t> free_disk(const std::filesystem::path& folder) {
  std::error_code cause;
  const auto space = std::filesystem::space(nearest_existing(folder), cause);
  return cause || space.capacity == 0 ? std::nullopt : std::optional<std::size_t>(space.available);
}

}  // namespace detail

LOCKSTEP_INLINE std::size_t peak_resident_memory() {
  return detail::status_bytes("/", "VmHWM:");
}

LOCKSTEP_INLINE MemoryLimit memory_limit(const std::filesystem::path& root) {
  MemoryLimit limit;
  if (const auto kibibytes = detail::read_number(root / "proc/meminfo", "MemAvailable:")) {
    limit = {*kibibytes * 1024, "the machine's available memory"};
  }
  const std::size_t own = detail::status_bytes(root, "RssAnon:");
  for (const detail::Cgroup& group : detail::enclosing_cgroups("memory", root.string())) {
    detail::apply_cgroup(group.folder, group.version_2, own, limit);
  }
  return limit;
}

}  // namespace lockstep
