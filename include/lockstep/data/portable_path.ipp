#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/data/portable_path.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::filesystem::path portable_path(const std::filesystem::path& path,
                                                    const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  const fs::path whole = fs::absolute(path);
  const fs::path resolved = fs::weakly_canonical(whole.parent_path()) / whole.filename();
  return resolved.lexically_normal().lexically_relative(fs::weakly_canonical(fs::absolute(folder)));
}

LOCKSTEP_INLINE std::string last_name(const std::filesystem::path& path) {
  return (std::filesystem::absolute(path) / "").lexically_normal().parent_path().filename();
}

LOCKSTEP_INLINE std::filesystem::path way_down(const std::filesystem::path& way) {
  std::filesystem::path down;
  for (const std::filesystem::path& part : way) {
    if (part != ".." || !down.empty()) {
      down /= part;
    }
  }
  return down;
}

LOCKSTEP_INLINE std::vector<std::filesystem::path> places_of(const std::filesystem::path& way,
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
