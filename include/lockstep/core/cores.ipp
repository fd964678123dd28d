#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <limits>
#include <thread>

#include "lockstep/core/cgroups.hpp"
#include "lockstep/core/cores.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Cores allowed_cores() {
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

LOCKSTEP_INLINE std::size_t core_quota(const std::string& root) {
  std::size_t least = std::numeric_limits<std::size_t>::max();
  for (const Cgroup& group : enclosing_cgroups("cpu", root)) {
    least = std::min(least, cgroup_quota(group));
  }
  return least;
}

LOCKSTEP_INLINE std::size_t usable_cores() {
  return std::min(allowed_cores().count(), core_quota());
}

LOCKSTEP_INLINE std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

LOCKSTEP_INLINE bool Yielder::yield() {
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

LOCKSTEP_INLINE void relax_core() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace lockstep::detail
