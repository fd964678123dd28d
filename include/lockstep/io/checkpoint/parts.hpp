#pragma once

// A part is the file of one rank's elements of each array, concatenated without padding.

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "lockstep/core/buffer.hpp"
#include "lockstep/io/checkpoint/manifest.hpp"
#include "lockstep/io/transfer.hpp"

namespace lockstep::detail {

/// Some elements of an array, and where this rank has them.
struct Held {
  Range range;
  Address start;  ///< Of element `range.begin`.

  Held only(Range wanted) const;
};

/// Writes each rank's part. `mine` has this rank's elements of each of the manifest's arrays. On
/// rank 0, the manifest gets its parts and runs. The parts that were written on rank 0's machine
/// are left for that rank to sync.
void write_parts(const std::filesystem::path& checkpoint, const std::vector<Held>& mine,
                 const CollectiveIo& io, Manifest& manifest);

File open_part(const std::filesystem::path& path, const SavedPart& part);
void verify_part(const std::filesystem::path& path, const SavedPart& part);

/// Where to read each saved array to, by its name.
using PartTargets = std::multimap<std::string, Held>;

/// Fills each of `targets` from the saved array of its name, which has its type and covers it.
void read_parts(const std::filesystem::path& checkpoint, const Manifest& manifest,
                const PartTargets& targets, const CollectiveIo& io);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/checkpoint/parts.ipp"
#endif
