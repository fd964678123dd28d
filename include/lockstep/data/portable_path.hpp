#pragma once

// How a saved folder names a file outside it. An absolute path would tell whoever gets the folder
// about its writer's machine, and would be wrong once both were moved.

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The relative path from `folder` to `path`, such as ../data/tickets.csv. Neither need exist. A
/// link at the end of `path` is not resolved, since its name may give the file's type.
std::filesystem::path portable_path(const std::filesystem::path& path,
                                    const std::filesystem::path& folder);

/// The last component of a path, even if the path ends in a slash or a dot.
std::string last_name(const std::filesystem::path& path);

/// A relative path without its leading "..": data/tickets.csv for ../data/tickets.csv.
std::filesystem::path way_down(const std::filesystem::path& way);

/// The paths that a `portable_path` may refer to, likeliest first. `folder` may have been copied or
/// moved alone, so `way_down(way)` is also tried under each of its ancestors and under the working
/// directory.
std::vector<std::filesystem::path> places_of(const std::filesystem::path& way,
                                             const std::filesystem::path& folder);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/portable_path.ipp"
#endif
