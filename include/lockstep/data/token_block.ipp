#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/token_block.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE FileMapping::FileMapping(const File& file)
    : path_(file.name()), size_(file.size()) {
  if (::fstat(file.descriptor(), &opened_) != 0) {
    file.refuse("inspect", errno);
  }
  data_ = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (data_ == MAP_FAILED) {
    file.refuse("map", errno);
  }
}

LOCKSTEP_INLINE void FileMapping::check_unchanged() const {
  struct stat now {};
  if (::stat(path_.c_str(), &now) != 0 || now.st_dev != opened_.st_dev ||
      now.st_ino != opened_.st_ino) {
    return;
  }
  if (now.st_size != opened_.st_size) {
    throw DataChanged(
        concat(path_, " changed from ", size_, " to ", now.st_size, " bytes while it was in use"));
  }
  if (now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
    throw DataChanged(path_ + " changed while it was in use: something wrote to it");
  }
}

LOCKSTEP_INLINE std::vector<std::uint8_t> pack_ids(std::span<const std::int32_t> ids,
                                                   std::size_t width) {
  std::vector<std::uint8_t> bytes(ids.size() * width);
  for (std::size_t index = 0; index < ids.size(); ++index) {
    for (std::size_t byte = 0; byte < width; ++byte) {
      bytes[index * width + byte] =
          static_cast<std::uint8_t>(static_cast<std::uint32_t>(ids[index]) >> (8 * byte));
    }
  }
  return bytes;
}

template <std::size_t Width>
void unpack_ids(const std::uint8_t* bytes, std::span<std::int32_t> ids) {
  for (std::size_t index = 0; index < ids.size(); ++index) {
    std::uint32_t id = 0;
    for (std::size_t byte = 0; byte < Width; ++byte) {
      id |= std::uint32_t{bytes[index * Width + byte]} << (8 * byte);
    }
    ids[index] = static_cast<std::int32_t>(id);
  }
}

LOCKSTEP_INLINE TokenBlock TokenBlock::holding(std::span<const std::int32_t> ids,
                                               std::string source, std::size_t source_start) {
  std::uint32_t bits = 0;
  for (const std::int32_t id : ids) {
    bits |= static_cast<std::uint32_t>(id);
  }
  const std::size_t width = bits <= 0xFF ? 1 : (bits <= 0xFFFF ? 2 : 4);
  return {.source = std::move(source),
          .source_start = source_start,
          .count = ids.size(),
          .width = width,
          .held = pack_ids(ids, width)};
}

LOCKSTEP_INLINE void TokenBlock::copy(std::size_t first, std::span<std::int32_t> ids) const {
  const auto unpack = width == 1 ? unpack_ids<1> : (width == 2 ? unpack_ids<2> : unpack_ids<4>);
  const std::size_t begin = header_bytes + first * width;
  if (mapping) {
    mapping->visit({begin, begin + ids.size() * width},
                   [&](const std::uint8_t* bytes) { unpack(bytes, ids); });
  } else {
    unpack(held.data() + begin, ids);
  }
}

LOCKSTEP_INLINE void check_vocabulary(std::span<const std::int32_t> ids, std::size_t vocabulary,
                                      const std::string& source, std::size_t start) {
  std::uint32_t largest = 0;  // A loop with no exit is vectorized.
  for (const std::int32_t id : ids) {
    largest = std::max(largest, static_cast<std::uint32_t>(id));
  }
  for (std::size_t index = 0; largest >= vocabulary && index < ids.size(); ++index) {
    if (static_cast<std::uint32_t>(ids[index]) >= vocabulary) {
      fail(source, " has token ", ids[index], " at position ", start + index,
           ", outside the vocabulary of ", vocabulary,
           ". The data and the model must share a tokenizer.");
    }
  }
}

}  // namespace lockstep::detail
