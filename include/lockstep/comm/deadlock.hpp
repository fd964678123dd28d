#pragma once

// With groups and messages, ranks can wait for each other in a cycle without ever meeting: one in a
// barrier, say, and the other in a `receive`. A rank that has waited for a while follows the chain
// of who waits for whom, and fails the job if it leads back to itself.

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/comm/call.hpp"
#include "lockstep/core/cores.hpp"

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
  std::string describe(std::size_t peer) const;
};

/// When to look for a cycle: soon, and then more and more seldom.
class CycleTimer {
 public:
  WaitClock::time_point next() const { return next_; }

  bool due();

 private:
  WaitClock::duration interval_ = std::chrono::milliseconds(100);
  WaitClock::time_point next_ = WaitClock::now() + interval_;
};

std::string describe_deadlock(std::string_view chain);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/deadlock.ipp"
#endif
