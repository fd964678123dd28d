#pragma once

// Where a rank's memory comes from. A step allocates the same blocks in the same order as the one
// before, so the arena keeps its pages and hands out the lowest address that fits: a steady step
// touches no new page, and resident memory stays close to the ledger's peak.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t huge_page = std::size_t{2} << 20U;

/// Addresses that become memory as they are committed, and go back to the system on destruction.
class Mapping {
 public:
  explicit Mapping(std::size_t bytes) : length_(bytes + huge_page) {
    base_ = mmap(nullptr, length_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (valid()) {
      munmap(base_, length_);
    }
  }

  bool valid() const { return base_ != MAP_FAILED; }  // NOLINT(performance-no-int-to-ptr)
  std::size_t size() const { return length_ - huge_page; }

  std::byte* data() const {
    const auto address = reinterpret_cast<std::uintptr_t>(base_);
    return static_cast<std::byte*>(base_) + (round_up(address, huge_page) - address);
  }

  /// Makes the first `bytes` usable. All but the first 2 MiB ask for huge pages, which spare a
  /// matrix product most of its TLB misses without making small programs large.
  void commit(std::size_t bytes) {
    if (bytes <= committed_) {
      return;
    }
    if (!valid() || mprotect(data(), bytes, PROT_READ | PROT_WRITE) != 0) {
      fail("out of memory: the system refused ", bytes - committed_, " more bytes");
    }
#ifdef MADV_HUGEPAGE
    if (bytes > huge_page) {
      madvise(data() + huge_page, bytes - huge_page, MADV_HUGEPAGE);
    }
#endif
    committed_ = bytes;
  }

 private:
  std::size_t length_;
  std::size_t committed_ = 0;
  void* base_;
};

/// A first-fit allocator over one mapping.
class Arena {
 public:
  explicit Arena(std::size_t bytes) : mapping_(bytes), gaps_{{0, bytes}} {}

  bool valid() const { return mapping_.valid(); }

  /// Returns null if no gap is large enough.
  std::byte* allocate(std::size_t bytes) {
    bytes = round_up(bytes, cache_line);
    const auto gap = std::find_if(gaps_.begin(), gaps_.end(),
                                  [&](const Range& range) { return range.size() >= bytes; });
    if (gap == gaps_.end()) {
      return nullptr;
    }
    const std::size_t begin = gap->begin;
    mapping_.commit(std::min(round_up(begin + bytes, huge_page), mapping_.size()));
    gap->begin += bytes;
    if (gap->empty()) {
      gaps_.erase(gap);
    }
    return mapping_.data() + begin;
  }

  bool owns(const std::byte* block) const {
    return !std::less{}(block, mapping_.data()) &&
           std::less{}(block, mapping_.data() + mapping_.size());
  }

  void deallocate(const std::byte* block, std::size_t bytes) {
    const auto begin = static_cast<std::size_t>(block - mapping_.data());
    Range freed{begin, begin + round_up(bytes, cache_line)};
    auto next = std::partition_point(gaps_.begin(), gaps_.end(),
                                     [&](const Range& range) { return range.begin < begin; });
    if (next != gaps_.end() && next->begin == freed.end) {
      freed.end = next->end;
      next = gaps_.erase(next);
    }
    if (next != gaps_.begin() && std::prev(next)->end == freed.begin) {
      std::prev(next)->end = freed.end;
    } else {
      gaps_.insert(next, freed);
    }
  }

 private:
  Mapping mapping_;
  std::vector<Range> gaps_;  // Sorted, and never adjacent.
};

}  // namespace lockstep::detail
