#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/range.hpp"

namespace lockstep::detail {

inline constexpr std::size_t huge_page = std::size_t{2} << 20U;

std::byte* pointer_to(std::uintptr_t address);

/// Zeroed pages from the system, which become memory as they are written and go back on
/// destruction. A mapping of a huge page or more starts on a multiple of that size.
class Mapping {
 public:
  enum class Use : std::uint8_t {
    dense,   ///< All of it will be written, so the system is to refuse it now if it cannot.
    sparse,  ///< Little of it will be, so it may be far larger than the machine's memory.
  };

  /// It is mapped at the address `wish` if that is free, and otherwise anywhere.
  explicit Mapping(std::size_t bytes, Use use = Use::dense, std::uintptr_t wish = 0);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { unmap(addresses_); }

  Range addresses() const { return addresses_; }
  std::byte* data() const { return pointer_to(addresses_.begin); }
  std::size_t size() const { return addresses_.size(); }

  /// Asks for huge pages from byte `first` on. They spare a matrix product most of its TLB misses,
  /// but each is resident whole, so callers leave out their first 2 MiB to keep small runs small.
  void use_huge_pages([[maybe_unused]] std::size_t first) const;

 private:
  static void unmap(Range addresses);

  Range addresses_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/mapping.ipp"
#endif
