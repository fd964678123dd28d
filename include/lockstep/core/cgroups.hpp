#pragma once

// The control groups through which Linux rations a process's memory and processor time.

#include <cstddef>
#include <fstream>
#include <string>

#include "lockstep/core/error.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

struct Cgroup {
  std::string folder;
  bool version_2 = false;
};

/// This process's cgroups that may have `controller`, and their ancestors, whose limits hold too.
/// `root` is where to look for proc and sys.
inline LightVector<Cgroup> enclosing_cgroups(const std::string& controller,
                                             const std::string& root) {
  LightVector<Cgroup> found;
  std::ifstream lines(concat(root, "/proc/self/cgroup"));
  for (std::string line; std::getline(lines, line);) {  // "number:controllers:/path"
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(":/", first + 1);
    if (second == std::string::npos) {
      continue;
    }
    const std::string controllers = concat(',', line.substr(first + 1, second - first - 1), ',');
    const bool version_2 = controllers == ",,";
    if (!version_2 && controllers.find(concat(',', controller, ',')) == std::string::npos) {
      continue;
    }
    const std::string mount =
        version_2 ? concat(root, "/sys/fs/cgroup") : concat(root, "/sys/fs/cgroup/", controller);
    for (std::string group = concat(line.substr(second + 1), '/'); !group.empty();) {
      group.erase(group.rfind('/'));
      found.push_back({concat(mount, group), version_2});
    }
  }
  return found;
}

}  // namespace lockstep::detail
