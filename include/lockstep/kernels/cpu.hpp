#pragma once

// Which copy of the kernels this process runs. They all give the same bits.

#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "lockstep/core/error.hpp"
#include "lockstep/kernels/args/integer_product.hpp"

namespace lockstep {
namespace detail {

/// The kernels are compiled once for each of these.
enum class InstructionSet : std::uint8_t { baseline, avx2, avx512, neon };

/// An instruction set, and the extension of it that integer products use.
struct CpuLevel {
  std::string_view name;
  InstructionSet set;
  DotProducts dots = DotProducts::none;
};

/// Of those that a CPU can run, the last is the fastest.
inline constexpr std::array<CpuLevel, 8> cpu_levels{
    {{"baseline", InstructionSet::baseline},
     {"avx2", InstructionSet::avx2},
     {"avx2-vnni", InstructionSet::avx2, DotProducts::words},
     {"avx512", InstructionSet::avx512},
     {"avx512-vnni", InstructionSet::avx512, DotProducts::words},
     {"neon", InstructionSet::neon},
     {"neon-dotprod", InstructionSet::neon, DotProducts::words},
     {"neon-i8mm", InstructionSet::neon, DotProducts::matrices}}};

inline bool cpu_runs(const CpuLevel& level) {
  [[maybe_unused]] const bool plain = level.dots == DotProducts::none;
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (level.set == InstructionSet::avx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
           (plain || __builtin_cpu_supports("avx512vnni"));
  }
  if (level.set == InstructionSet::avx2) {
    unsigned leaf[4] = {};  // Older compilers' __builtin_cpu_supports does not know AVX-VNNI.
    __get_cpuid_count(7, 1, &leaf[0], &leaf[1], &leaf[2], &leaf[3]);
    return avx2 && (plain || (leaf[0] & (1U << 4U)) != 0);
  }
#elif defined(__aarch64__) && defined(__linux__)
  if (level.set == InstructionSet::neon) {
    return plain || (level.dots == DotProducts::words ? getauxval(AT_HWCAP) & HWCAP_ASIMDDP
                                                      : getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  }
#elif defined(__aarch64__)
  if (level.set == InstructionSet::neon) {
    return plain;
  }
#endif
  return level.set == InstructionSet::baseline;
}

/// The level that is `wanted` by name, or the fastest if that is empty.
inline CpuLevel choose_cpu_level(std::string_view wanted) {
  CpuLevel fastest = cpu_levels.front();
  std::string choices;
  for (const CpuLevel& level : cpu_levels) {
    if (cpu_runs(level)) {
      if (level.name == wanted) {
        return level;
      }
      fastest = level;
      choices.append(choices.empty() ? "" : ", ").append(level.name);
    }
  }
  if (!wanted.empty()) {
    fail("LOCKSTEP_CPU is \"", wanted, "\", but the kernels that this CPU can run are ", choices,
         ". Choose one of those, or unset it to get the fastest");
  }
  return fastest;
}

inline const CpuLevel& cpu_level() {
  static const CpuLevel chosen = [] {
    const char* const wanted = std::getenv("LOCKSTEP_CPU");
    return choose_cpu_level(wanted != nullptr ? wanted : "");
  }();
  return chosen;
}

}  // namespace detail

/// The fastest kernels that this CPU can run, such as "avx2" or "avx512-vnni", unless the
/// environment variable LOCKSTEP_CPU names others.
inline std::string_view kernels_in_use() {
  return detail::cpu_level().name;
}

}  // namespace lockstep
