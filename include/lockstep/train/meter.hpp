#pragma once

// Measures a run on every rank: its memory, and where its time went. Needs the target lockstep::io.

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/core/context.hpp"
#include "lockstep/plan/machine.hpp"
#include "lockstep/train/rank_figures.hpp"
#include "lockstep/train/trace.hpp"

namespace lockstep {

struct MeterOptions {
  bool activities = true;  ///< Times each op and collective, for `Phase::activities`.
  bool trace = false;      ///< Also keeps them as events, for `write_trace`.
};

/// Each rank makes its own, on its own thread, and one at a time.
class Meter {
 public:
  explicit Meter(const Ranks& ranks, const MeterOptions& options = {});

  /// Ends the phase that began when the one before it ended, or when this was made.
  Phase end_phase(std::string name);

  const std::vector<Phase>& phases() const { return phases_; }

  /// Gives rank 0 the figures of all ranks, in order, and the others none. To `mine` it adds this
  /// rank's peaks of memory. Every rank must call it.
  std::vector<RankFigures> gather(RankFigures mine);

  /// Ends the recording, and writes it. Every rank must call it, and rank 0 gives the `file`.
  /// Returns false if this rank had more events than `TraceFile::event_limit`, and kept the first.
  bool write_trace(TraceFile* file);

 private:
  using Clock = detail::Timeline::Clock;

  Ranks ranks_;
  std::size_t event_limit_ = 0;
  std::shared_ptr<detail::Timeline> timeline_;
  Clock::time_point start_ = Clock::now();
  detail::ActivitySeconds totals_{};  // When the last phase ended.
  std::vector<Phase> phases_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/meter.ipp"
#endif
