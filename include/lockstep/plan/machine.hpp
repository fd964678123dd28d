#pragma once

// How much memory this process may use, and how much it has, from Linux's /proc and /sys.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <string>

namespace lockstep::detail {

/// The bytes on a line such as "VmHWM:  120 kB".
inline std::optional<std::size_t> read_kibibytes(const std::filesystem::path& path,
                                                 const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::size_t kibibytes = 0;
    if (line.starts_with(key + ":") &&
        std::istringstream(line.substr(key.size() + 1)) >> kibibytes) {
      return kibibytes * 1024;
    }
  }
  return std::nullopt;
}

inline std::size_t resident_memory() {
  return read_kibibytes("/proc/self/status", "VmRSS").value_or(0);
}

inline std::size_t peak_resident_memory() {
  return read_kibibytes("/proc/self/status", "VmHWM").value_or(0);
}

struct MemoryLimit {
  std::size_t bytes = std::numeric_limits<std::size_t>::max();
  std::string source = "nothing";  ///< What sets it, for a message.
};

/// The least of the machine's available memory and the limits of this process's cgroups, version 1
/// or 2, and of their ancestors. `root` is where to look for proc and sys.
inline MemoryLimit memory_limit(const std::filesystem::path& root = "/") {
  MemoryLimit limit;
  if (const auto available = read_kibibytes(root / "proc/meminfo", "MemAvailable")) {
    limit = {*available, "the machine's available memory"};
  }
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // "number:controllers:path"
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) {
      continue;
    }
    const std::string controllers = "," + line.substr(first + 1, second - first - 1) + ",";
    const bool unified = controllers == ",,";
    if (!unified && controllers.find(",memory,") == std::string::npos) {
      continue;
    }
    const std::filesystem::path mount = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/memory");
    for (auto group = std::filesystem::path(line.substr(second + 1)).relative_path();;
         group = group.parent_path()) {
      std::size_t bytes = 0;  // "max" is no number, and so no limit.
      if (std::ifstream(mount / group / (unified ? "memory.max" : "memory.limit_in_bytes")) >>
              bytes &&
          bytes < limit.bytes) {
        limit = {bytes, "the cgroup's memory limit"};
      }
      if (group.empty()) {
        break;
      }
    }
  }
  return limit;
}

}  // namespace lockstep::detail
