#pragma once

// What the threads of one `launch` share: a slot for each rank to post in, a failure, and a place
// to sleep. Every atomic here is sequentially consistent, and the arguments below rely on it.

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "lockstep/comm/transport.hpp"
#include "lockstep/comm/waiting.hpp"
#include "lockstep/core/context.hpp"

namespace lockstep::detail {

class ThreadWorld {
 public:
  /// Only its rank writes to a slot. A short note shares a cache line with the state, so that
  /// seeing a peer arrive and reading its note is one transfer between cores.
  struct alignas(2 * cache_line) Slot {
    std::atomic<std::uint64_t> state = 0;
    std::uint64_t fingerprint = 0;
    std::size_t note_size = 0;
    alignas(std::uint64_t) std::array<std::byte, note_limit> note;
  };

  explicit ThreadWorld(std::size_t size)
      : size_(size), core_each_(size <= usable_cores()), slots_(2 * size) {}

  std::size_t size() const { return size_; }

  /// Meetings use two slots in turn. A rank can only come back to one after the meeting between,
  /// which proves that every peer has finished with it.
  Slot& slot(std::size_t rank, std::uint64_t meeting) { return slots_[2 * rank + meeting % 2]; }

  const Failure& failure() const { return failure_; }

  /// Returns whether this was the first failure.
  bool poison(const std::string& message) {
    const bool first = failure_.record(message);
    wake();
    return first;
  }

  /// Waits until `ready()`, or returns false after `seconds`. The caller has just posted its own
  /// part of that condition, so it may be the last, and then it wakes the rest.
  template <class Ready>
  bool arrive_and_wait(const Ready& ready, double seconds, Yielder& yielder) {
    if (ready()) {
      if (sleepers_ > 0) {
        wake();
      }
      return true;
    }
    const Timed timed(Activity::waiting, "wait for ranks");
    // A helper thread shares its core with its rank, so it never spins.
    if (core_each_ && context().lane == Lane::main && spin(ready, yielder)) {
      return true;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    const bool in_time = changed_.wait_for(lock, wait_duration(seconds), ready);
    --sleepers_;
    return in_time;
  }

 private:
  template <class Ready>
  static bool spin(const Ready& ready, Yielder& yielder) {
    for (int turn = 0; turn < 256; ++turn) {
      relax_core();
      if (ready()) {
        return true;
      }
    }
    const auto start = WaitClock::now();
    while (WaitClock::now() - start < spin_time && yielder.yield()) {
      if (ready()) {
        return true;
      }
    }
    return false;
  }

  void wake() {
    // Taking the lock waits out a sleeper that has tested its condition but is not yet asleep.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }

  std::size_t size_;
  bool core_each_;
  std::vector<Slot> slots_;
  Failure failure_;
  std::atomic<std::size_t> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace lockstep::detail
