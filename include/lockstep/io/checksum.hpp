#pragma once

#ifndef XXH_INLINE_ALL
#define XXH_INLINE_ALL  // Makes xxHash header-only, so there is nothing more to link.
#endif
#include <xxhash.h>

#include <cstddef>
#include <span>
#include <string>

#include "lockstep/core/file.hpp"
#include "lockstep/data/files.hpp"

namespace lockstep::detail {

/// XXH64 with seed 0, of bytes that may arrive in pieces. `xxhsum` gives the same digits.
class Checksum {
 public:
  Checksum() { XXH64_reset(&state_, 0); }

  Checksum& add(std::span<const std::byte> bytes);

  /// Sixteen hexadecimal digits.
  std::string text() const { return hex_digits(XXH64_digest(&state_)); }

 private:
  XXH64_state_t state_{};
};

inline std::string checksum_of(const File& file) {
  Checksum checksum;
  for_each_block(file, [&](std::span<const std::byte> bytes) { checksum.add(bytes); });
  return checksum.text();
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/checksum.ipp"
#endif
