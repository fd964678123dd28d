#pragma once

#include "lockstep/autograd/version.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Version& Version::operator=(const Version& other) {
  value_.store(other.value(), std::memory_order_relaxed);
  return *this;
}

LOCKSTEP_INLINE void Version::bump() {
  if (limit() == any) {
    value_.store(counter().fetch_add(1, std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
}

LOCKSTEP_INLINE std::uint64_t& Version::limit() {
  thread_local std::uint64_t newest = any;
  return newest;
}

LOCKSTEP_INLINE std::atomic<std::uint64_t>& Version::counter() {
  static std::atomic<std::uint64_t> writes = 0;
  return writes;
}

}  // namespace lockstep::detail
