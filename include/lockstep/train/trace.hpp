#pragma once

// The ranks' timelines in the Trace Event format, which Perfetto opens. Each rank is shown as a
// process, and each of its lanes, and of its pool's threads, as a thread. Needs the target
// lockstep::io.

#include <array>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "lockstep/core/timeline.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/io/output.hpp"
#include "lockstep/train/ranks.hpp"

namespace lockstep {

class Meter;

/// Where `Meter::write_trace` writes. Open it before the run, so that a wrong path fails then. The
/// file appears whole or not at all.
class TraceFile {
 public:
  explicit TraceFile(const std::filesystem::path& path) : file_(path) {}

  /// How many events a rank keeps, so that a long run's memory stays bounded.
  static std::size_t event_limit(std::size_t ranks_in_process);

  /// The most memory that one process's events, and writing them, can take.
  static std::size_t memory(std::size_t ranks_in_process);

 private:
  friend class Meter;
  using Event = detail::Timeline::Event;
  using TimePoint = detail::Timeline::Clock::time_point;

  static constexpr std::size_t events_a_process = 65536;
  static constexpr std::size_t events_a_message = 256;
  static constexpr std::array<const char*, 3> lane_names{"main", "network", "disk"};
  static constexpr std::size_t pool_ids = 1'000'000;  // Between the numbers of two ranks' pools.

  /// Sends each rank's events in turn to rank 0, which alone has a `file`.
  static void write(Ranks& ranks, std::vector<Event> events, TraceFile* file);

  /// The moment of this rank's clock that the trace calls 0: when the earliest rank began. Machines
  /// have their own clocks, so those are lined up at a barrier.
  static TimePoint origin_of(Ranks& ranks, TimePoint first_event);

  static std::size_t thread_id(std::size_t rank, std::size_t lane);

  /// The id of the rank's main thread, as on Linux. Perfetto takes process 0 for the idle task.
  static std::size_t process_id(std::size_t rank) { return thread_id(rank, 0); }

  static std::string line(detail::Json event, std::size_t rank, std::size_t lane);

  /// The events that name a rank's process and threads. Rank 0's complete `trace_signature`.
  static std::string name_lines(std::size_t rank, std::size_t pool_threads);

  static std::string event_lines(std::span<const Event> events, std::size_t rank, TimePoint origin);

  OutputFile file_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/trace.ipp"
#endif
