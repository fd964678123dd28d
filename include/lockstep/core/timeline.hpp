#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

enum class Activity : std::uint8_t { compute, collective, waiting, disk };
inline constexpr std::array<std::string_view, 4> activity_names{"compute", "collective", "waiting",
                                                                "disk"};

/// A rank's own thread, the helper threads that move its data meanwhile, and those of its pool.
enum class Lane : std::uint8_t { main, network, disk, pool };

/// Where one rank's time went.
class Timeline {
 public:
  using Clock = std::chrono::steady_clock;

  struct Event {
    std::string name;
    Activity activity;
    Lane lane;
    Clock::time_point start;
    Clock::duration length;
    std::size_t thread = 0;  ///< Which of the pool's.
  };

  /// Totals are always kept; events only up to `event_limit`, so a long run stays bounded.
  explicit Timeline(std::size_t event_limit = 0) : event_limit_(event_limit) {}

  /// `own` is the event's length less that of the events nested in it.
  void add(Event event, Clock::duration own);

  /// The pool has an event for each thread and op, so it gets only half of the limit.
  bool keeps_pool_events() const;

  /// Seconds that the rank's own thread has spent on each `Activity`.
  std::array<double, 4> seconds() const;

  std::vector<Event> events() const;

 private:
  mutable std::mutex mutex_;
  std::size_t event_limit_;
  std::size_t pool_events_ = 0;
  std::array<double, 4> seconds_{};
  LightVector<Event> events_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/timeline.ipp"
#endif
