#pragma once

// How a saved folder names a file outside it. An absolute path would tell whoever gets the folder
// about its writer's machine, and would be wrong once both were moved.

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The relative path from `folder` to `path`, such as ../data/tickets.csv. Neither need exist. A
/// link at the end of `path` is not resolved, since its name may give the file's type.
inline std::filesystem::path portable_path(const std::filesystem::path& path,
                                           const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  const fs::path whole = fs::absolute(path);
  const fs::path resolved = fs::weakly_canonical(whole.parent_path()) / whole.filename();
  return resolved.lexically_normal().lexically_relative(fs::weakly_canonical(fs::absolute(folder)));
}

/// The last component of a path, even if the path ends in a slash or a dot.
inline std::string last_name(const std::filesystem::path& path) {
  return (std::filesystem::absolute(path) / "").lexically_normal().parent_path().filename();
}

/// A relative path without its leading "..": data/tickets.csv for ../data/tickets.csv.
inline std::filesystem::path way_down(const std::filesystem::path& way) {
  std::filesystem::path down;
  for (const std::filesystem::path& part : way) {
    if (part != ".." || !down.empty()) {
      down /= part;
    }
  }
  return down;
}

/// The paths that a `portable_path` may refer to, likeliest first. `folder` may have been copied or
/// moved alone, so `way_down(way)` is also tried under each of its ancestors and under the working
/// directory.
inline std::vector<std::filesystem::path> places_of(const std::filesystem::path& way,
                                                    const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  fs::path above = fs::weakly_canonical(fs::absolute(folder));
  std::vector<fs::path> places{(above / way).lexically_normal()};
  if (const fs::path down = way_down(way); !down.empty()) {
    while (above.has_relative_path()) {
      above = above.parent_path();
      places.push_back(above / down);
    }
    places.push_back(fs::absolute(down));
  }
  return places;
}

}  // namespace lockstep::detail
