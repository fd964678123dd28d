#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#include "lockstep/core/error.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

inline constexpr std::size_t huge_page = std::size_t{2} << 20U;

inline std::byte* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Zeroed pages from the system, which become memory as they are written and go back on
/// destruction. A mapping of a huge page or more starts on a multiple of that size.
class Mapping {
 public:
  enum class Use : std::uint8_t {
    dense,   ///< All of it will be written, so the system is to refuse it now if it cannot.
    sparse,  ///< Little of it will be, so it may be far larger than the machine's memory.
  };

  /// It is mapped at the address `wish` if that is free, and otherwise anywhere.
  explicit Mapping(std::size_t bytes, Use use = Use::dense, std::uintptr_t wish = 0) {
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
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { unmap(addresses_); }

  Range addresses() const { return addresses_; }
  std::byte* data() const { return pointer_to(addresses_.begin); }
  std::size_t size() const { return addresses_.size(); }

  /// Asks for huge pages from byte `first` on. They spare a matrix product most of its TLB misses,
  /// but each is resident whole, so callers leave out their first 2 MiB to keep small runs small.
  void use_huge_pages([[maybe_unused]] std::size_t first) const {
#ifdef MADV_HUGEPAGE
    if (first < size()) {
      madvise(data() + first, size() - first, MADV_HUGEPAGE);
    }
#endif
  }

 private:
  static void unmap(Range addresses) {
    if (!addresses.empty()) {
      munmap(pointer_to(addresses.begin), addresses.size());
    }
  }

  Range addresses_;
};

}  // namespace lockstep::detail
