#pragma once

// --trace: the ranks' timelines in the Trace Event format, which Perfetto opens.

#include <cstddef>

#include "lockstep/core/file.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {

/// How many events a rank keeps, so that a long run's memory stays bounded. 0 with no --trace.
std::size_t trace_event_limit(const Settings& settings);

/// The most that one process's events, and writing them, can take.
std::size_t trace_memory(const Settings& settings);

/// Every rank must call it, and the first needs `file`.
void write_trace(const Settings& settings, Ranks& ranks, const detail::File* file);

}  // namespace lockstep::trainer
