#pragma once

// The control groups through which Linux rations a process's memory and processor time.

#include <cstddef>
#include <fstream>
#include <string>
#include <vector>

namespace lockstep::detail {

struct Cgroup {
  std::string folder;
  bool version_2 = false;
};

/// This process's cgroups that may have `controller`, and their ancestors, whose limits hold too.
/// `root` is where to look for proc and sys.
inline std::vector<Cgroup> enclosing_cgroups(const std::string& controller,
                                             const std::string& root) {
  std::vector<Cgroup> found;
  std::ifstream lines(root + "/proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {  // "number:controllers:/path"
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(":/", first + 1);
    if (second == std::string::npos) {
      continue;
    }
    const std::string controllers = "," + line.substr(first + 1, second - first - 1) + ",";
    const bool version_2 = controllers == ",,";
    if (!version_2 && controllers.find("," + controller + ",") == std::string::npos) {
      continue;
    }
    const std::string mount = root + "/sys/fs/cgroup" + (version_2 ? "" : "/" + controller);
    for (std::string group = line.substr(second + 1) + "/"; !group.empty();) {
      group.erase(group.rfind('/'));
      found.push_back({mount + group, version_2});
    }
  }
  return found;
}

}  // namespace lockstep::detail
