#pragma once

// Which copy of the kernels this process runs. They all give the same bits.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "lockstep/core/error.hpp"

namespace lockstep {
namespace detail {

/// Of those that a CPU can run, the last is the fastest.
enum class InstructionSet : std::uint8_t { baseline, avx2, avx512, neon };
inline constexpr std::array<std::string_view, 4> instruction_set_names{"baseline", "avx2", "avx512",
                                                                       "neon"};

inline bool cpu_runs(InstructionSet set) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (set == InstructionSet::avx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  }
  return set == InstructionSet::baseline || (set == InstructionSet::avx2 && avx2);
#elif defined(__aarch64__)
  return set == InstructionSet::baseline || set == InstructionSet::neon;
#else
  return set == InstructionSet::baseline;
#endif
}

/// The set that is `wanted` by name, or the fastest if that is empty.
inline InstructionSet choose_instruction_set(std::string_view wanted) {
  InstructionSet fastest = InstructionSet::baseline;
  std::string choices;
  for (std::size_t index = 0; index < instruction_set_names.size(); ++index) {
    if (const auto set = static_cast<InstructionSet>(index); cpu_runs(set)) {
      if (instruction_set_names[index] == wanted) {
        return set;
      }
      fastest = set;
      choices.append(index == 0 ? "" : ", ").append(instruction_set_names[index]);
    }
  }
  if (!wanted.empty()) {
    fail("LOCKSTEP_CPU is \"", wanted, "\", but the kernels that this CPU can run are ", choices,
         ". Choose one of those, or unset it to get the fastest");
  }
  return fastest;
}

inline InstructionSet instruction_set() {
  static const InstructionSet chosen = [] {
    const char* const wanted = std::getenv("LOCKSTEP_CPU");
    return choose_instruction_set(wanted != nullptr ? wanted : "");
  }();
  return chosen;
}

}  // namespace detail

/// "baseline", "avx2", "avx512" or "neon": the fastest kernels that this CPU can run, unless the
/// environment variable LOCKSTEP_CPU names others.
inline std::string_view kernels_in_use() {
  return detail::instruction_set_names.at(static_cast<std::size_t>(detail::instruction_set()));
}

}  // namespace lockstep
