#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/io/checksum.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Checksum& Checksum::add(std::span<const std::byte> bytes) {
  XXH64_update(&state_, bytes.data(), bytes.size());
  return *this;
}

}  // namespace lockstep::detail
