#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/mapping.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::byte* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

LOCKSTEP_INLINE Mapping::Mapping(std::size_t bytes, Use use, std::uintptr_t wish) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t alignment = bytes >= huge_page ? huge_page : page;
  const std::size_t size = round_up(bytes, page);
  const std::size_t padded = size + alignment - page;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (use == Use::sparse ? MAP_NORESERVE : 0);
  void* const base = mmap(pointer_to(wish), padded, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (base == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
    fail("out of memory: the system refused ", bytes, " more bytes");
  }
  const auto first = reinterpret_cast<std::uintptr_t>(base);
  addresses_ = {round_up(first, alignment), round_up(first, alignment) + size};
  unmap({first, addresses_.begin});
  unmap({addresses_.end, first + padded});
}

LOCKSTEP_INLINE void Mapping::use_huge_pages([[maybe_unused]] std::size_t first) const {
#ifdef MADV_HUGEPAGE
  if (first < size()) {
    madvise(data() + first, size() - first, MADV_HUGEPAGE);
  }
#endif
}

LOCKSTEP_INLINE void Mapping::unmap(Range addresses) {
  if (!addresses.empty()) {
    munmap(pointer_to(addresses.begin), addresses.size());
  }
}

}  // namespace lockstep::detail
