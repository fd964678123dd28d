#pragma once

#include <fcntl.h>

#include <optional>
#include <span>
#include <sstream>
#include <utility>

#include "lockstep/core/cores.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/io/checkpoint/folder.hpp"
#include "lockstep/io/checkpoint/parts.hpp"
#include "lockstep/io/checksum.hpp"
#include "lockstep/io/direct_writer.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Held Held::only(Range wanted) const {
  const Range common = overlap(wanted, range);
  return {common, start + (common.begin - range.begin)};
}

/// Adds a part for each rank, from the rank's count of elements in each array.
inline void enter_parts(const std::vector<std::string>& counts,
                        const std::vector<std::string>& checksums, Manifest& manifest) {
  std::stringstream all_checksums;
  for (const std::string& text : checksums) {
    all_checksums << text;
  }
  for (std::size_t rank = 0; rank < counts.size(); ++rank) {
    SavedPart& part = manifest.parts.emplace_back();
    all_checksums >> part.checksum;
    std::istringstream words(counts[rank]);
    for (SavedArray& array : manifest.arrays) {
      if (std::size_t count = 0; words >> count && count > 0) {
        array.runs.push_back({rank, count});
        part.bytes += count * size_of(array.dtype);
      }
    }
  }
}

LOCKSTEP_INLINE void write_parts(const std::filesystem::path& checkpoint,
                                 const std::vector<Held>& mine, const CollectiveIo& io,
                                 Manifest& manifest) {
  std::vector<FileSpan> spans;
  std::string counts;
  for (const Held& held : mine) {
    const std::size_t offset = spans.empty() ? 0 : spans.back().offset + spans.back().bytes();
    spans.push_back({io.rank(), offset, held.range.size(), held.start});
    counts += std::to_string(held.range.size()) + ' ';
  }
  // Of the parts that this rank writes: its own, or without shared files all or none.
  std::vector<Checksum> checksums(io.shared_files() ? 1 : io.sees_files() ? io.size() : 0);
  const auto open = [&](std::size_t part, int flags) {
    return File(part_path(checkpoint, part).string(), O_WRONLY | flags);
  };
  io.each([&] {
    if (io.sees_files() && !is_folder(checkpoint)) {
      fail("rank ", io.rank(), " cannot see ", checkpoint.string(), ", which rank 0 made. Give a ",
           "folder that all ranks share, or set CommOptions::shared_files to false");
    }
    for (std::size_t index = 0; index < checksums.size(); ++index) {
      open(io.rank() + index, O_CREAT | O_EXCL);
    }
  });
  // Only one part is open at a time, since a process may have a thousand ranks and as many parts.
  std::optional<DirectWriter> writer;
  transfer(io, spans, Direction::to_file, [&](const FileSpan& piece, std::span<std::byte> bytes) {
    if (piece.offset == 0) {
      if (writer) {
        writer->finish();
      }
      writer.emplace(open(piece.file, 0));
    }
    checksums[piece.file - io.rank()].add(bytes);
    writer->append(bytes);
  });
  // Rank 0's fsync does not reach the page cache of another machine.
  const bool syncs = io.share(host_name()) != host_name() && io.shared_files();
  io.each([&] {
    if (writer) {
      writer->finish();
    }
    if (syncs) {
      open(io.rank(), 0).sync();
    }
  });
  std::string digits;
  for (const Checksum& checksum : checksums) {
    digits += checksum.text() + ' ';
  }
  const std::vector<std::string> all_counts = io.gather(counts);
  enter_parts(all_counts, io.gather(digits), manifest);
}

LOCKSTEP_INLINE File open_part(const std::filesystem::path& path, const SavedPart& part) {
  File file = open_regular(path);
  if (file.size() != part.bytes) {
    fail(file.name(), " is ", file.size() < part.bytes ? "truncated" : "corrupt", ": it has ",
         file.size(), " bytes instead of ", part.bytes);
  }
  return file;
}

LOCKSTEP_INLINE void verify_part(const std::filesystem::path& path, const SavedPart& part) {
  const File file = open_part(path, part);
  if (checksum_of(file) != part.checksum) {
    fail(file.name(), " is corrupt: it does not match its checksum");
  }
}

LOCKSTEP_INLINE void read_parts(const std::filesystem::path& checkpoint, const Manifest& manifest,
                                const PartTargets& targets, const CollectiveIo& io) {
  std::map<std::size_t, std::vector<FileSpan>> by_part;
  std::vector<std::size_t> offsets(manifest.parts.size());
  for (const SavedArray& array : manifest.arrays) {
    const auto [first, last] = targets.equal_range(array.name);
    const std::size_t width = size_of(array.dtype);
    Range elements;
    for (const SavedArray::Run& run : array.runs) {
      elements = {elements.end, elements.end + run.count};
      for (auto target = first; target != last; ++target) {
        if (const Held into = target->second.only(elements); !into.range.empty()) {
          const std::size_t skipped = (into.range.begin - elements.begin) * width;
          by_part[run.part].push_back(
              {run.part, offsets[run.part] + skipped, into.range.size(), into.start});
        }
      }
      offsets[run.part] += run.count * width;
    }
  }
  std::vector<FileSpan> spans;
  for (const auto& entry : by_part) {
    spans.insert(spans.end(), entry.second.begin(), entry.second.end());
  }
  std::optional<File> file;
  std::size_t open = never;
  transfer(io, spans, Direction::from_file, [&](const FileSpan& piece, std::span<std::byte> bytes) {
    if (std::exchange(open, piece.file) != piece.file) {
      file.emplace(open_part(part_path(checkpoint, open), manifest.parts[open]));
    }
    file->read(piece.offset, bytes);
  });
}

}  // namespace lockstep::detail
