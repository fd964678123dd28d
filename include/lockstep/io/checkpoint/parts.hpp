#pragma once

// A part is the file that one rank writes: its elements of each array, concatenated without
// padding.

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "lockstep/core/buffer.hpp"
#include "lockstep/io/checkpoint/manifest.hpp"

namespace lockstep::detail {

inline constexpr std::size_t part_window_bytes = std::size_t{1} << 18U;  // Fits in the CPU's cache.

/// Some elements of an array, and where this rank has them.
struct Held {
  Range range;
  Address start;  ///< Of element `range.begin`.

  Held only(Range wanted) const;
};

SavedPart write_part(const std::filesystem::path& path, const std::vector<Held>& contents);
File open_part(const std::filesystem::path& path, const SavedPart& part);
void verify_part(const std::filesystem::path& path, const SavedPart& part);

/// Where to read each saved array to, by its name.
using PartTargets = std::multimap<std::string, Held>;

/// Fills each of `targets` from the saved array of its name, which has its type and covers it. One
/// file is open at a time, since a process may have a thousand ranks and as many parts.
void read_parts(const std::filesystem::path& checkpoint, const Manifest& manifest,
                const PartTargets& targets);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/checkpoint/parts.ipp"
#endif
