#pragma once

#include <cstddef>
#include <fstream>

#include "lockstep/core/cgroups.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE LightVector<Cgroup> enclosing_cgroups(const std::string& controller,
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
