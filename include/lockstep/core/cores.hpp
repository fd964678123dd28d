#pragma once

// How many cores a thread may use, and how it waits without keeping others from them.

#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <bitset>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

#include "lockstep/core/cgroups.hpp"

namespace lockstep::detail {

using Cores = std::bitset<1024>;

/// The cores on which this thread may run.
inline Cores allowed_cores() {
  Cores cores;
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (std::size_t core = 0; core < cores.size(); ++core) {
      cores[core] = CPU_ISSET(core, &allowed);
    }
    return cores;
  }
#endif
  const std::size_t count = std::thread::hardware_concurrency();
  return ~cores >> (cores.size() - std::clamp<std::size_t>(count, 1, cores.size()));
}

/// One cgroup's CPU quota, rounded down to whole cores. A cgroup with no quota says "max" in
/// version 2, and -1 in version 1.
inline std::size_t cgroup_quota(const Cgroup& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (group.version_2) {
    std::ifstream(group.folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(group.folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group.folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0
             ? static_cast<std::size_t>(std::max<std::int64_t>(quota / period, 1))
             : std::numeric_limits<std::size_t>::max();
}

/// The least quota of this process's cgroups and their ancestors, in cores. `root` is where to look
/// for proc and sys.
inline std::size_t core_quota(const std::string& root = "") {
  std::size_t least = std::numeric_limits<std::size_t>::max();
  for (const Cgroup& group : enclosing_cgroups("cpu", root)) {
    least = std::min(least, cgroup_quota(group));
  }
  return least;
}

/// The allowed cores, or fewer if a container rations their time.
inline std::size_t usable_cores() {
  return std::min(allowed_cores().count(), core_quota());
}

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
  bool yield() {
    const auto before = WaitClock::now();
    if (before < busy_until_) {
      return false;
    }
    std::this_thread::yield();
    if (WaitClock::now() - before > std::chrono::microseconds(500)) {
      busy_until_ = before + std::chrono::milliseconds(30);
    }
    return true;
  }

 private:
  WaitClock::time_point busy_until_;
};

/// Tells the core that this is a spin loop.
inline void relax_core() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace lockstep::detail
