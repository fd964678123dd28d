#pragma once

// Where a rank's memory comes from. A step allocates the same blocks in the same order as the one
// before, so the arena keeps its pages and hands out the lowest address that fits: a steady step
// touches few new pages, or none. It maps addresses only as it needs them. And when gaps between
// blocks would make it much larger than the most that was ever in use, it gives their pages back.
// So resident memory follows the ledger's peak, which is what a plan can predict.

#include <cstddef>
#include <cstdint>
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

  std::byte* allocate(std::size_t bytes);
  void deallocate(const std::byte* block, std::size_t bytes);

  /// The bytes of addresses that it has taken.
  std::size_t mapped() const { return mapped_; }
  /// The most of them that can be in memory now.
  std::size_t resident() const { return mapped_ - returned_.size() * huge_page; }

 private:
  std::vector<Range>::iterator first_fit(std::size_t bytes);

  /// A place that is likely to have free addresses after it: one of 16 million between 32 and
  /// 64 TiB, where Linux puts nothing unasked. Where that does not hold, the arena is in pieces.
  std::uintptr_t lonely_address() const;

  /// Makes a gap of at least `bytes`, by lengthening the last mapping if it can.
  void grow(std::size_t bytes);

  Range map(std::size_t bytes, std::uintptr_t wish);
  void add_gap(Range freed);

  /// Starts from the highest addresses, which first fit will want last.
  void return_spare_pages();

  std::list<Mapping> mappings_;
  std::vector<Range> gaps_;         // Addresses. Sorted, and never adjacent.
  std::set<std::size_t> returned_;  // The numbers of the huge pages that hold no memory.
  std::size_t mapped_ = 0;
  std::size_t in_use_ = 0;
  std::size_t peak_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/arena.ipp"
#endif
