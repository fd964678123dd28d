#pragma once

// How a saved folder names a file outside it. An absolute path would tell whoever gets the folder
// about its writer's machine, and would be wrong once both were moved.

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The way from `folder` to `path`, such as ../data/tickets.csv. Neither need exist. A link that
/// `path` ends in is kept, since its name may say what kind of file it is.
inline std::filesystem::path portable_path(const std::filesystem::path& path,
                                           const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  const fs::path whole = fs::absolute(path);
  const fs::path resolved = fs::weakly_canonical(whole.parent_path()) / whole.filename();
  return resolved.lexically_normal().lexically_relative(fs::weakly_canonical(fs::absolute(folder)));
}

/// What a file or a folder is called, also if its path ends in a slash or a dot.
inline std::string last_name(const std::filesystem::path& path) {
  return (std::filesystem::absolute(path) / "").lexically_normal().parent_path().filename();
}

/// `way` without the steps up that it starts with: data/tickets.csv for ../data/tickets.csv.
inline std::filesystem::path way_down(const std::filesystem::path& way) {
  std::filesystem::path down;
  for (const std::filesystem::path& part : way) {
    if (part != ".." || !down.empty()) {
      down /= part;
    }
  }
  return down;
}

/// Where a `portable_path` may lead, likeliest first. In case `folder` was copied or moved alone,
/// the way down is also tried from each folder above it, and from the working directory.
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
