#pragma once

// Moves each rank's elements to or from files. Without shared files, rank 0 does every rank's
// reading and writing, and the elements travel between them a window at a time.

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "lockstep/core/buffer.hpp"
#include "lockstep/io/collective_io.hpp"

namespace lockstep::detail {

inline constexpr std::size_t file_window_bytes = std::size_t{1} << 20U;

/// Consecutive elements that a rank holds, and their place in one of several numbered files.
struct FileSpan {
  std::size_t file = 0;
  std::size_t offset = 0;  ///< In bytes.
  std::size_t count = 0;
  Address start;  ///< Of another rank's span, only the type is known.

  std::size_t bytes() const { return count * size_of(start.dtype); }
};

enum class Direction : bool { from_file, to_file };

/// Reads or writes the bytes of a span. It must not communicate.
using FileAccess = std::function<void(const FileSpan&, std::span<std::byte>)>;

/// Every rank calls it with its own spans, and all throw if one fails. `access` is given them in
/// order, in small pieces, and one rank's after another's.
void transfer(const CollectiveIo& io, const std::vector<FileSpan>& mine, Direction direction,
              const FileAccess& access);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/transfer.ipp"
#endif
