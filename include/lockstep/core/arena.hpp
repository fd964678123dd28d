#pragma once

// Where a rank's memory comes from. A step allocates the same blocks in the same order as the one
// before, so the arena keeps its pages and hands out the lowest address that fits: a steady step
// touches few new pages, or none. It maps addresses only as it needs them. And when gaps between
// blocks would make it much larger than the most that was ever in use, it gives their pages back.
// So resident memory follows the ledger's peak, which is what a plan can predict.

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <set>
#include <vector>

#include "lockstep/core/mapping.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

inline constexpr std::size_t cache_line = 64;

/// A first-fit allocator that grows by huge pages.
class Arena {
 public:
  /// How much may be resident beyond `peak`, the most bytes that have been in use at once.
  static constexpr std::size_t slack(std::size_t peak) { return huge_page + peak / 32; }

  std::byte* allocate(std::size_t bytes) {
    bytes = round_up(bytes, cache_line);
    const std::size_t resident_before = resident();
    auto gap = first_fit(bytes);
    if (gap == gaps_.end()) {
      grow(bytes);
      gap = first_fit(bytes);
    }
    const Range block{gap->begin, gap->begin + bytes};
    gap->begin = block.end;
    if (gap->empty()) {
      gaps_.erase(gap);
    }
    returned_.erase(returned_.lower_bound(block.begin / huge_page),
                    returned_.lower_bound(ceil_div(block.end, huge_page)));
    in_use_ += bytes;
    peak_ = std::max(peak_, in_use_);
    if (resident() > resident_before) {
      return_spare_pages();
    }
    return pointer_to(block.begin);
  }

  void deallocate(const std::byte* block, std::size_t bytes) {
    bytes = round_up(bytes, cache_line);
    const auto begin = reinterpret_cast<std::uintptr_t>(block);
    add_gap({begin, begin + bytes});
    in_use_ -= bytes;
  }

  /// The bytes of addresses that it has taken.
  std::size_t mapped() const { return mapped_; }
  /// The most of them that can be in memory now.
  std::size_t resident() const { return mapped_ - returned_.size() * huge_page; }

 private:
  std::vector<Range>::iterator first_fit(std::size_t bytes) {
    return std::find_if(gaps_.begin(), gaps_.end(),
                        [&](const Range& gap) { return gap.size() >= bytes; });
  }

  /// A place that is likely to have free addresses after it: one of 16 million between 32 and
  /// 64 TiB, where Linux puts nothing unasked. Where that does not hold, the arena is in pieces.
  std::uintptr_t lonely_address() const {
    const std::uint64_t hash =
        (reinterpret_cast<std::uintptr_t>(this) + mapped_) * 0x9E3779B97F4A7C15U;
    return (std::uint64_t{1} << 45U) + (hash >> 40U) * huge_page;
  }

  /// Makes a gap of at least `bytes`, by lengthening the last mapping if it can.
  void grow(std::size_t bytes) {
    if (!mappings_.empty()) {
      const std::uintptr_t end = mappings_.back().addresses().end;
      const auto last = std::find_if(gaps_.begin(), gaps_.end(),
                                     [&](const Range& gap) { return gap.end == end; });
      if (map(bytes - (last == gaps_.end() ? 0 : last->size()), end).begin != end) {
        mappings_.pop_back();
        map(bytes, lonely_address());
      }
    } else {
      map(bytes, lonely_address());
    }
    const Mapping& added = mappings_.back();
    added.use_huge_pages(mapped_ == 0 ? huge_page : 0);
    mapped_ += added.size();
    add_gap(added.addresses());
  }

  Range map(std::size_t bytes, std::uintptr_t wish) {
    return mappings_.emplace_back(round_up(bytes, huge_page), Mapping::Use::dense, wish)
        .addresses();
  }

  void add_gap(Range freed) {
    auto next = std::partition_point(gaps_.begin(), gaps_.end(),
                                     [&](const Range& gap) { return gap.begin < freed.begin; });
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

  /// Starts from the highest addresses, which first fit will want last.
  void return_spare_pages() {
    const std::size_t allowed = round_up(peak_ + slack(peak_), huge_page);
    for (auto gap = gaps_.rbegin(); gap != gaps_.rend() && resident() > allowed; ++gap) {
      const std::size_t first = ceil_div(gap->begin, huge_page);
      for (std::size_t end = gap->end / huge_page; end > first && resident() > allowed; --end) {
        if (returned_.insert(end - 1).second) {
          madvise(pointer_to((end - 1) * huge_page), huge_page, MADV_DONTNEED);
        }
      }
    }
  }

  std::list<Mapping> mappings_;
  std::vector<Range> gaps_;         // Addresses. Sorted, and never adjacent.
  std::set<std::size_t> returned_;  // The numbers of the huge pages that hold no memory.
  std::size_t mapped_ = 0;
  std::size_t in_use_ = 0;
  std::size_t peak_ = 0;
};

}  // namespace lockstep::detail
