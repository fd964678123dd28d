#pragma once

// Backward must see a saved tensor as forward left it. A backward function captures whatever it
// likes, so nothing lists the saved tensors. Instead each write and each recorded op is dated by
// one counter, and a backward function may not read a tensor that is newer than its op.

#include <atomic>
#include <cstdint>
#include <limits>

namespace lockstep::detail {

/// When a tensor was last written to.
class Version {
 public:
  /// The value of `limit()` outside backward.
  static constexpr std::uint64_t any = std::numeric_limits<std::uint64_t>::max();

  Version() = default;
  Version(const Version& other) : value_(other.value()) {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it copies one number.
  Version& operator=(const Version& other);
  ~Version() = default;

  std::uint64_t value() const { return value_.load(std::memory_order_relaxed); }

  /// Notes a write. What backward functions write is their own working space, and is not dated.
  void bump();

  void clear() { value_.store(0, std::memory_order_relaxed); }

  /// The newest version that any tensor has.
  static std::uint64_t now() { return counter().load(std::memory_order_relaxed); }

  /// The newest version that this thread may read.
  static std::uint64_t& limit();

 private:
  /// All threads share it, because they may share tensors. No result depends on its value.
  static std::atomic<std::uint64_t>& counter();

  std::atomic<std::uint64_t> value_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/version.ipp"
#endif
