#pragma once

// What a waiting rank needs to choose between spinning and sleeping.

#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <bitset>
#include <chrono>
#include <cstddef>
#include <fstream>
#include <string>
#include <thread>

namespace lockstep::detail {

using WaitClock = std::chrono::steady_clock;

/// How long a rank with a core to itself stays awake. Ranks in step differ by less than this, and
/// after it the time taken to wake is a small part of the wait.
inline constexpr std::chrono::milliseconds spin_time{3};

/// Thirty years stand in for anything longer, which the clock could not hold.
inline WaitClock::duration wait_duration(double seconds) {
  return std::chrono::duration_cast<WaitClock::duration>(
      std::chrono::duration<double>(std::min(seconds, 1e9)));
}

/// Offers the core to other threads between looks at a condition. On an idle machine that costs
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

/// The allowed cores, or fewer if a container rations their time. `quota_file` holds the time that
/// may be used in each period ("max" for all of it), and the period.
inline std::size_t usable_cores(const std::string& quota_file = "/sys/fs/cgroup/cpu.max") {
  const std::size_t allowed = allowed_cores().count();
  std::size_t quota = 0;
  std::size_t period = 0;
  if (std::ifstream(quota_file) >> quota >> period && period > 0) {
    return std::clamp<std::size_t>(quota / period, 1, allowed);
  }
  return allowed;
}

/// Tells the core that this is a spin loop.
inline void relax_core() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace lockstep::detail
