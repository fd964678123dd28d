#pragma once

// Measures one rank: the time and traffic of its steps, its memory, and where its time went.

#include <array>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/context.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {

class Meter {
 public:
  /// Starts the rank's timeline, if a report or a trace will need it.
  Meter(const Settings& settings, Ranks& ranks);

  /// Ends the phase that was running, which began when the one before it ended.
  void end_phase(const std::string& name);

  void begin_steps();
  /// Starts a step's clock again, after something that is no part of it.
  void start_step();
  /// Returns the milliseconds since the last step ended, so nothing between two goes uncounted.
  double end_step(const StepRecord& step);
  void end_steps(const MemoryBytes& held);

  /// Gives the first rank's `summary` the figures of all ranks. Every rank must call it.
  void collect(Summary& summary);

 private:
  std::size_t settled_bytes_sent();

  Ranks& ranks_;
  Stopwatch phase_;
  std::vector<std::pair<std::string, double>> phase_seconds_;
  detail::Timeline::Clock::time_point step_start_;
  std::size_t steps_counted_ = 0;
  std::size_t sent_before_ = 0;
  RankBytes bytes_;
  std::array<double, 4> seconds_{};
};

}  // namespace lockstep::trainer
