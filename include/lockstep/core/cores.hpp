#pragma once

// How many cores a thread may use, and how it waits without keeping others from them.

#ifdef __linux__
#include <sched.h>
#endif

#include <bitset>
#include <chrono>
#include <cstddef>
#include <string>

namespace lockstep::detail {

using Cores = std::bitset<1024>;

/// The cores on which this thread may run.
Cores allowed_cores();

/// The least quota of this process's cgroups and their ancestors, in cores. `root` is where to look
/// for proc and sys.
std::size_t core_quota(const std::string& root = "");

/// The allowed cores, or fewer if a container rations their time.
std::size_t usable_cores();

/// Tells the processes that share cores and a page cache from those that do not.
std::string host_name();

using WaitClock = std::chrono::steady_clock;

/// How long a thread with a core to itself stays awake. Threads that do equal work finish within
/// this of each other. In a longer wait, the cost of waking from sleep hardly matters.
inline constexpr std::chrono::milliseconds spin_time{3};

/// Yields the core between polls of a condition. On an idle machine that costs
/// nothing. On a busy one it costs a whole time slice, whereas a sleeper gets its core back as soon
/// as it wakes, so after a slow yield this advises sleeping for a while.
class Yielder {
 public:
  /// Returns false, without yielding, if the caller had better sleep.
  bool yield();

 private:
  WaitClock::time_point busy_until_;
};

/// Tells the core that this is a spin loop.
void relax_core();

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/cores.ipp"
#endif
