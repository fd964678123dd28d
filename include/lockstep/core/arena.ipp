#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <iterator>

#include "lockstep/core/arena.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::byte* Arena::allocate(std::size_t bytes) {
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

LOCKSTEP_INLINE void Arena::deallocate(const std::byte* block, std::size_t bytes) {
  bytes = round_up(bytes, cache_line);
  const auto begin = reinterpret_cast<std::uintptr_t>(block);
  add_gap({begin, begin + bytes});
  in_use_ -= bytes;
}

LOCKSTEP_INLINE std::vector<Range>::iterator Arena::first_fit(std::size_t bytes) {
  return std::find_if(gaps_.begin(), gaps_.end(),
                      [&](const Range& gap) { return gap.size() >= bytes; });
}

LOCKSTEP_INLINE std::uintptr_t Arena::lonely_address() const {
  const std::uint64_t hash =
      (reinterpret_cast<std::uintptr_t>(this) + mapped_) * 0x9E3779B97F4A7C15U;
  return (std::uint64_t{1} << 45U) + (hash >> 40U) * huge_page;
}

LOCKSTEP_INLINE void Arena::grow(std::size_t bytes) {
  if (!mappings_.empty()) {
    const std::uintptr_t end = mappings_.back().addresses().end;
    const auto last =
        std::find_if(gaps_.begin(), gaps_.end(), [&](const Range& gap) { return gap.end == end; });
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

LOCKSTEP_INLINE Range Arena::map(std::size_t bytes, std::uintptr_t wish) {
  return mappings_.emplace_back(round_up(bytes, huge_page), Mapping::Use::dense, wish).addresses();
}

LOCKSTEP_INLINE void Arena::add_gap(Range freed) {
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

LOCKSTEP_INLINE void Arena::return_spare_pages() {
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

}  // namespace lockstep::detail
