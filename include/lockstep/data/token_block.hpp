#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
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
  explicit FileMapping(const File& file);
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
  void check_unchanged() const;

  /// The most that one page fault maps on either side of the byte it was asked for.
  static constexpr std::size_t fault_bytes = std::size_t{2} << 20U;

  std::string path_;
  std::size_t size_;
  struct stat opened_ {};
  void* data_ = nullptr;
};

/// Writes each id as `width` little-endian bytes.
std::vector<std::uint8_t> pack_ids(std::span<const std::int32_t> ids, std::size_t width);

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
                            std::size_t source_start = 0);

  void copy(std::size_t first, std::span<std::int32_t> ids) const;
};

/// Ids are int32 from 0, so no vocabulary is larger.
inline constexpr std::size_t max_vocabulary = std::size_t{1} << 31U;

/// `ids` begin at position `start` of `source`.
void check_vocabulary(std::span<const std::int32_t> ids, std::size_t vocabulary,
                      const std::string& source, std::size_t start);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/token_block.ipp"
#endif
