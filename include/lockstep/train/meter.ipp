#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/meter.hpp"

namespace lockstep {

LOCKSTEP_INLINE Meter::Meter(const Ranks& ranks, const MeterOptions& options) : ranks_(ranks) {
  if (options.trace) {
    event_limit_ = TraceFile::event_limit(ranks.group().remote() ? 1 : ranks.group().size());
  }
  if (options.activities || options.trace) {
    timeline_ = std::make_shared<detail::Timeline>(event_limit_);
    detail::context().timeline = timeline_;
  }
}

LOCKSTEP_INLINE Phase Meter::end_phase(std::string name) {
  const Clock::time_point start = std::exchange(start_, Clock::now());
  Phase phase{.name = std::move(name),
              .seconds = std::chrono::duration<double>(start_ - start).count()};
  if (timeline_) {
    const detail::ActivitySeconds before = std::exchange(totals_, timeline_->seconds());
    detail::ActivitySeconds& spent = phase.activities;
    std::transform(totals_.begin(), totals_.end(), before.begin(), spent.begin(), std::minus{});
    // What the library does not time, such as cutting samples, is computing too.
    spent[static_cast<std::size_t>(detail::Activity::compute)] +=
        std::max(0.0, phase.seconds - std::accumulate(spent.begin(), spent.end(), 0.0));
  }
  phases_.push_back(phase);
  return phase;
}

LOCKSTEP_INLINE std::vector<RankFigures> Meter::gather(RankFigures mine) {
  const MemoryUsage usage = memory_usage();
  mine.bytes.memory.activations = usage.highest.activations;
  mine.bytes.memory.buffers = usage.highest.buffers;
  mine.bytes.peak = usage.peak;
  mine.peak_resident = peak_resident_memory();

  // Only rank 0 receives, as a table on each of 1024 threads would take 100 MB.
  const std::size_t world = ranks_.group().size();
  std::vector<Range> bounds(world, Range{sizeof mine, sizeof mine});
  bounds.front().begin = 0;
  std::vector<RankFigures> all(ranks_.rank() == 0 ? world : 0);
  const auto keep = [&](std::size_t, Range window, std::span<const void* const> copies) {
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      std::memcpy(reinterpret_cast<std::byte*>(&all[rank]) + window.begin, copies[rank],
                  window.size());
    }
  };
  ranks_.group().exchange(std::array{detail::Group::ScatterInput{&mine, bounds}}, DType::uint8,
                          world, sizeof mine, keep, "the ranks' figures");
  return all;
}

LOCKSTEP_INLINE bool Meter::write_trace(TraceFile* file) {
  if (event_limit_ == 0 || !timeline_ || (ranks_.rank() == 0 && file == nullptr)) {
    detail::fail("write_trace needs a Meter with the option `trace`, once, and a file on rank 0");
  }
  ranks_.barrier();  // The helper threads are now idle.
  detail::context().timeline = nullptr;
  std::vector<detail::Timeline::Event> events = std::exchange(timeline_, nullptr)->events();
  const bool whole = events.size() < event_limit_;
  TraceFile::write(ranks_, std::move(events), ranks_.rank() == 0 ? file : nullptr);
  return whole;
}

}  // namespace lockstep
