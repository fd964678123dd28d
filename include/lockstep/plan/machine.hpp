#pragma once

// How much memory this process may use, and how much it has, from Linux's /proc and /sys.

#include <cstddef>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>

namespace lockstep {

struct MemoryLimit {
  std::size_t bytes = std::numeric_limits<std::size_t>::max();
  std::string source = "nothing";  ///< What sets it, for a message.
};

namespace detail {

/// The memory that this process holds now.
std::size_t resident_memory();

/// Runs `work`, and returns the peak to which it took the process, or 0 if that is about the same
/// as before. The heap that it freed goes back to the system, or it would count in every later
/// peak.
std::size_t peak_resident_during(const std::function<void()>& work);

/// Whether the process's peak is over `bytes`. Never under a sanitizer, whose own memory would
/// count.
bool has_exceeded_memory(std::size_t bytes);

/// Whether files in `folder`, which need not exist yet, take memory and not disk, as on tmpfs.
bool is_in_memory(const std::filesystem::path& folder);

/// The bytes that can still be written under `folder`, which need not exist yet, if that is known.
std::optional<std::size_t> free_disk(const std::filesystem::path& folder);

}  // namespace detail

/// The most memory that this process has held.
std::size_t peak_resident_memory();

/// The least of the machine's available memory and of what other processes leave under the limits
/// of this one's cgroups, version 1 or 2, and of their ancestors. `root` holds proc and sys.
MemoryLimit memory_limit(const std::filesystem::path& root = "/");

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/plan/machine.ipp"
#endif
