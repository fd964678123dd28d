#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/file.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep {

/// A token file was modified while it was mapped. No token of the new contents was returned.
class DataChanged : public Error {
 public:
  using Error::Error;
};

}  // namespace lockstep

namespace lockstep::detail {

/// A whole file, mapped to be read.
class FileMapping {
 public:
  explicit FileMapping(const File& file) : path_(file.name()), size_(file.size()) {
    if (::fstat(file.descriptor(), &opened_) != 0) {
      file.refuse("inspect", errno);
    }
    data_ = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.descriptor(), 0);
    if (data_ == MAP_FAILED) {
      file.refuse("map", errno);
    }
  }
  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;
  ~FileMapping() { ::munmap(data_, size_); }

  /// Calls `use` with the address of these bytes, then releases their pages. They stay in the page
  /// cache, but resident memory does not grow with every page that was ever sampled.
  template <class Use>
  void visit(Range bytes, Use&& use) const {
    check_unchanged();  // Reading past the end of a truncated file would raise SIGBUS.
    auto* data = static_cast<std::uint8_t*>(data_);
    use(data + bytes.begin);
    check_unchanged();
    const std::size_t begin =
        (std::max<std::size_t>(bytes.begin / fault_bytes, 1) - 1) * fault_bytes;
    const std::size_t end = std::min(bytes.end + fault_bytes, size_);
    ::madvise(data + begin, end - begin, MADV_DONTNEED);
  }

 private:
  /// Replacing the file by a rename is safe, since the mapping keeps the old one.
  void check_unchanged() const {
    struct stat now {};
    if (::stat(path_.c_str(), &now) != 0 || now.st_dev != opened_.st_dev ||
        now.st_ino != opened_.st_ino) {
      return;
    }
    if (now.st_size != opened_.st_size) {
      throw DataChanged(concat(path_, " changed from ", size_, " to ", now.st_size,
                               " bytes while it was in use"));
    }
    if (now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
      throw DataChanged(path_ + " changed while it was in use: something wrote to it");
    }
  }

  /// The most that one page fault maps on either side of the byte it was asked for.
  static constexpr std::size_t fault_bytes = std::size_t{2} << 20U;

  std::string path_;
  std::size_t size_;
  struct stat opened_ {};
  void* data_ = nullptr;
};

/// Writes each id as `width` little-endian bytes.
inline std::vector<std::uint8_t> pack_ids(std::span<const std::int32_t> ids, std::size_t width) {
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

/// A run of tokens of one width, held in memory or mapped from a file.
struct TokenBlock {
  std::string source = {};       ///< Its name in errors.
  std::size_t source_start = 0;  ///< The position of its first token in that source.
  std::size_t count = 0;
  std::size_t width = 1;  ///< Bytes per token: 1, 2 or 4.
  std::vector<std::uint8_t> held = {};
  std::unique_ptr<const FileMapping> mapping = nullptr;
  std::size_t header_bytes = 0;  ///< What precedes the tokens in `mapping`.

  /// Holds `ids` at the narrowest width that fits them all.
  static TokenBlock holding(std::span<const std::int32_t> ids, std::string source,
                            std::size_t source_start = 0) {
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

  void copy(std::size_t first, std::span<std::int32_t> ids) const {
    const auto unpack = width == 1 ? unpack_ids<1> : (width == 2 ? unpack_ids<2> : unpack_ids<4>);
    const std::size_t begin = header_bytes + first * width;
    if (mapping) {
      mapping->visit({begin, begin + ids.size() * width},
                     [&](const std::uint8_t* bytes) { unpack(bytes, ids); });
    } else {
      unpack(held.data() + begin, ids);
    }
  }
};

/// Ids are int32 from 0, so no vocabulary is larger.
inline constexpr std::size_t max_vocabulary = std::size_t{1} << 31U;

/// `ids` begin at position `start` of `source`.
inline void check_vocabulary(std::span<const std::int32_t> ids, std::size_t vocabulary,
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
