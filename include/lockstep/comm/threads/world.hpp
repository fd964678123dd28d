#pragma once

// What the threads of one `launch` share: slots to post in, inboxes, a failure, and places to
// sleep. Every atomic here is sequentially consistent, and the arguments below rely on it.

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/comm/deadlock.hpp"
#include "lockstep/comm/threads/inboxes.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/comm/waiting.hpp"
#include "lockstep/core/context.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"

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

  /// Where ranks sleep that wait for the same thing: a group's meeting, or one rank's messages.
  struct Bell {
    std::atomic<std::size_t> sleepers = 0;
    std::condition_variable rung;
  };

  /// What a large group has found out about a meeting, so that each rank need not read every slot.
  struct alignas(2 * cache_line) Findings {
    std::atomic<std::uint64_t> roll = 0;  ///< See `ThreadTransport::call_roll`.
    std::mutex folding;
    std::uint64_t folded = 0;  ///< The meeting whose reduced notes are in `result`.
    alignas(std::uint64_t) std::array<std::byte, note_limit> result;
  };

  /// A group's meetings use two sets of slots and findings in turn. A rank can only come back to a
  /// set after the meeting between, which proves that every peer has finished with it.
  struct Board {
    Board(std::uint64_t id, std::size_t members) : group(id), slots(2 * members) {}
    std::array<Findings, 2> findings;
    std::uint64_t group;
    std::vector<Slot> slots;
    Bell bell;
  };

  explicit ThreadWorld(std::size_t size)
      : size_(size), core_each_(size <= usable_cores()), inboxes_(size), ranks_(size) {}

  std::size_t size() const { return size_; }

  Board& board_of(const Transport& group) {
    const std::lock_guard lock(mutex_);
    Board* const known =
        first_where(boards_, [&](const Board& board) { return board.group == group.id(); });
    return known != nullptr ? *known : boards_.emplace_back(group.id(), group.size());
  }

  Bell& inbox_bell(std::size_t rank) { return ranks_[rank].inbox_bell; }
  Inboxes& inboxes() { return inboxes_; }
  const Failure& failure() const { return failure_; }

  /// Whether the job's failure came from `rank`.
  bool failed_first(std::size_t rank) const { return failed_first_ == rank; }

  void poison(std::size_t rank, const std::string& message) {
    if (failure_.record(message)) {
      failed_first_ = rank;
      const std::lock_guard lock(mutex_);
      wake_all();
    }
  }

  /// Call it after posting anything that another rank may be waiting for.
  void ring(Bell& bell) {
    if (bell.sleepers > 0) {
      // Taking the lock waits out a sleeper that has tested its condition but is not yet asleep.
      mutex_.lock();
      mutex_.unlock();
      bell.rung.notify_all();
    }
  }

  /// Waits until `ready()`, or returns false after `seconds`. The caller has just posted its own
  /// part of that condition, so it may be the last, and then it wakes the rest. A `wait` that
  /// is part of a deadlock fails the job.
  template <class Ready>
  bool arrive_and_wait(Bell& bell, const Ready& ready, double seconds, Yielder& yielder,
                       const Wait* wait = nullptr) {
    if (ready()) {
      ring(bell);
      return true;
    }
    const Timed timed(Activity::waiting, "wait for ranks");
    // A helper thread shares its core with its rank, so it never spins.
    if (core_each_ && context().lane == Lane::main && spin(ready, yielder)) {
      return true;
    }
    return sleep(bell, ready, seconds, wait);
  }

 private:
  struct Rank {
    Bell inbox_bell;
    const Wait* wait = nullptr;  ///< Set while it is asleep.
  };

  bool sleep(Bell& bell, const LightFunction<bool()>& ready, double seconds, const Wait* wait) {
    const auto deadline = WaitClock::now() + wait_duration(seconds);
    std::unique_lock lock(mutex_);
    std::optional<Override<const Wait*>> listed;
    if (wait != nullptr) {
      listed.emplace(ranks_[wait->rank].wait, wait);
    }
    ++bell.sleepers;
    CycleTimer timer;
    while (wait != nullptr && wait->suspicious && timer.next() < deadline &&
           !bell.rung.wait_until(lock, timer.next(), ready)) {
      if (timer.due()) {
        fail_if_deadlocked(wait->rank);
      }
    }
    const bool in_time = bell.rung.wait_until(lock, deadline, ready);
    --bell.sleepers;
    return in_time;
  }

  /// The caller holds the lock, so no rank that is listed can leave its wait meanwhile.
  void fail_if_deadlocked(std::size_t first) {
    std::string chain;
    std::size_t rank = first;
    for (std::size_t links = 0; links < size_ && ranks_[rank].wait != nullptr; ++links) {
      const std::optional<std::size_t> peer = ranks_[rank].wait->awaited();
      if (!peer) {
        return;
      }
      chain += (chain.empty() ? "" : "; ") + ranks_[rank].wait->describe(*peer);
      rank = *peer;
      if (rank == first) {
        failure_.record(describe_deadlock(chain));
        wake_all();
        return;
      }
    }
  }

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

  /// The caller holds the lock.
  void wake_all() {
    for (Board& board : boards_) {
      board.bell.rung.notify_all();
    }
    for (Rank& rank : ranks_) {
      rank.inbox_bell.rung.notify_all();
    }
  }

  std::size_t size_;
  bool core_each_;
  std::list<Board> boards_;
  Inboxes inboxes_;
  LightVector<Rank> ranks_;
  Failure failure_;
  std::atomic<std::size_t> failed_first_ = SIZE_MAX;
  std::mutex mutex_;
};

}  // namespace lockstep::detail
