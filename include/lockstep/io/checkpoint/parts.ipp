#pragma once

#include <fcntl.h>

#include <optional>
#include <span>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/io/checkpoint/folder.hpp"
#include "lockstep/io/checkpoint/parts.hpp"
#include "lockstep/io/checksum.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Held Held::only(Range wanted) const {
  const Range common = overlap(wanted, range);
  return {common, start + (common.begin - range.begin)};
}

LOCKSTEP_INLINE SavedPart write_part(const std::filesystem::path& path,
                                     const std::vector<Held>& contents) {
  const File file(path.string(), O_WRONLY | O_CREAT | O_EXCL);
  const Scratch<std::byte> buffer(part_window_bytes);
  Checksum checksum;
  std::size_t written = 0;
  for (const Held& held : contents) {
    const std::size_t width = size_of(held.start.dtype);
    for_each_window({0, held.range.size()}, part_window_bytes / width, [&](Range window) {
      const Address from = held.start + window.begin;
      if (from.disk != nullptr) {
        from.read(buffer.data(), window.size());
      }
      const std::span bytes(from.disk != nullptr ? buffer.data() : from.memory,
                            window.size() * width);
      checksum.add(bytes);
      file.write(written, bytes);
      written += bytes.size();
    });
  }
  file.sync();
  return {written, checksum.text()};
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
                                const PartTargets& targets) {
  struct Read {
    std::size_t offset;
    Held into;
  };
  std::map<std::size_t, std::vector<Read>> reads;  // By part.
  std::vector<std::size_t> offsets(manifest.parts.size());
  for (const SavedArray& array : manifest.arrays) {
    const auto [first, last] = targets.equal_range(array.name);
    const std::size_t width = size_of(array.dtype);
    Range elements;
    for (const SavedArray::Run& run : array.runs) {
      elements = {elements.end, elements.end + run.count};
      for (auto target = first; target != last; ++target) {
        if (const Held into = target->second.only(elements); !into.range.empty()) {
          reads[run.part].push_back(
              {offsets[run.part] + (into.range.begin - elements.begin) * width, into});
        }
      }
      offsets[run.part] += run.count * width;
    }
  }
  const Scratch<std::byte> buffer(part_window_bytes);
  for (const auto& [part, wanted] : reads) {
    const File file = open_part(part_path(checkpoint, part), manifest.parts[part]);
    for (const Read& read : wanted) {
      const std::size_t width = size_of(read.into.start.dtype);
      for_each_window({0, read.into.range.size()}, part_window_bytes / width, [&](Range window) {
        file.read(read.offset + window.begin * width, buffer.span().first(window.size() * width));
        (read.into.start + window.begin).write(buffer.data(), window.size());
      });
    }
  }
}

}  // namespace lockstep::detail
