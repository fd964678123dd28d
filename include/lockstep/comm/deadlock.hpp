#pragma once

// With groups and messages, ranks can wait for each other in a cycle without ever meeting: one in a
// barrier, say, and the other in a `receive`. A rank that has waited for a while follows the chain
// of who waits for whom, and fails the job if it leads back to itself.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/comm/call.hpp"
#include "lockstep/comm/waiting.hpp"

namespace lockstep::detail {

/// A call that cannot go on yet. Ranks are those of the job.
struct Wait {
  const Call& call;
  std::size_t rank;
  /// Whether this rank looks for a cycle. Collectives of the whole job cannot form one alone.
  bool suspicious;
  /// The first rank that has not done its part, if there is one.
  std::function<std::optional<std::size_t>()> awaited;
  /// For a `receive`: a `send` to this rank that it is not waiting for, which may be the mistake.
  std::function<std::optional<std::string>()> unreceived = {};

  /// One link of the chain.
  std::string describe(std::size_t peer) const {
    const std::optional<std::string> other = unreceived ? unreceived() : std::nullopt;
    return concat(describe_deed(rank, call), " and waits for rank ", peer,
                  other ? " (a message of another group or rank is waiting: " + *other + ")" : "");
  }
};

/// When to look for a cycle: soon, and then more and more seldom.
class CycleTimer {
 public:
  WaitClock::time_point next() const { return next_; }

  bool due() {
    if (WaitClock::now() < next_) {
      return false;
    }
    interval_ = std::min<WaitClock::duration>(2 * interval_, std::chrono::seconds(2));
    next_ = WaitClock::now() + interval_;
    return true;
  }

 private:
  WaitClock::duration interval_ = std::chrono::milliseconds(100);
  WaitClock::time_point next_ = WaitClock::now() + interval_;
};

inline std::string describe_deadlock(std::string_view chain) {
  return concat("deadlock: ", chain,
                ". Each receive needs a send, and ranks must make the calls that they share in "
                "the same order.");
}

}  // namespace lockstep::detail
