#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <sstream>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/worker.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/io/checkpoint/folder.hpp"
#include "lockstep/io/checkpoint/parts.hpp"
#include "lockstep/io/checksum.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Held Held::only(Range wanted) const {
  const Range common = overlap(wanted, range);
  return {common, start + (common.begin - range.begin)};
}

/// Only one part is open at a time, since a process may have a thousand ranks and as many parts.
class OpenPart {
 public:
  template <class Open>
  const File& get(std::size_t part, const Open& open) {
    if (!file_ || part != part_) {
      file_.emplace(open());
      part_ = part;
    }
    return *file_;
  }

 private:
  std::optional<File> file_;
  std::size_t part_ = 0;
};

inline bool is_on_rank_0s_machine(const CollectiveIo& io) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return io.share(host.data()) == host.data();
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

/// Follows a writer, sends its pages to the disk, and frees those that have arrived. With a fast
/// disk the writer then reuses a few pages. Fresh ones would push other files out of the page
/// cache, and in a virtual machine they can take ten times as long to fill. A slow disk does not
/// hold it up.
class WriteBehind {
 public:
  void wrote(const std::filesystem::path& checkpoint, std::size_t part, std::size_t end) {
    constexpr std::size_t stride = std::size_t{16} << 20U;
    sent_ = std::exchange(part_, part) == part ? sent_ : 0;
    if (end < sent_ + stride || (sending_.valid() && !sending_.ready())) {
      return;
    }
    sent_ = std::min(end, sent_ + 4 * stride);
    sending_ =
        worker_.start([path = part_path(checkpoint, part), size = static_cast<off_t>(sent_)] {
          ::posix_fadvise(File(path.string(), O_RDONLY).descriptor(), 0, size, POSIX_FADV_DONTNEED);
        });
  }

 private:
  std::size_t part_ = 0;
  std::size_t sent_ = 0;
  Completion sending_;
  Worker worker_{Lane::disk};
};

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
  OpenPart current;
  WriteBehind behind;
  transfer(io, spans, Direction::to_file, [&](const FileSpan& piece, std::span<std::byte> bytes) {
    checksums[piece.file - io.rank()].add(bytes);
    current.get(piece.file, [&] { return open(piece.file, 0); }).write(piece.offset, bytes);
    behind.wrote(checkpoint, piece.file, piece.offset + bytes.size());
  });
  // Rank 0's fsync does not reach the page cache of another machine.
  const bool syncs = !is_on_rank_0s_machine(io) && io.shared_files();
  io.each([&] {
    if (syncs) {
      current.get(io.rank(), [&] { return open(io.rank(), 0); }).sync();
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
  OpenPart current;
  transfer(io, spans, Direction::from_file, [&](const FileSpan& piece, std::span<std::byte> bytes) {
    const auto open = [&] {
      return open_part(part_path(checkpoint, piece.file), manifest.parts[piece.file]);
    };
    current.get(piece.file, open).read(piece.offset, bytes);
  });
}

}  // namespace lockstep::detail
