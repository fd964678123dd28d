#include "trainer/report/meter.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "lockstep/plan/machine.hpp"
#include "trainer/report/trace.hpp"

namespace lockstep::trainer {
namespace {

using Clock = detail::Timeline::Clock;

std::array<double, 4> seconds_so_far() {
  const auto& timeline = detail::context().timeline;
  return timeline ? timeline->seconds() : std::array<double, 4>{};
}

struct RankFigures {
  RankBytes bytes;
  std::array<double, 4> seconds{};
  std::size_t peak_resident = 0;
};

}  // namespace

Meter::Meter(const Settings& settings, Ranks& ranks) : ranks_(ranks) {
  if (!settings.out.empty() || !settings.trace.empty()) {
    detail::context().timeline = std::make_shared<detail::Timeline>(trace_event_limit(settings));
  }
}

void Meter::end_phase(const std::string& name) {
  phase_seconds_.emplace_back(name, std::exchange(phase_, {}).seconds());
}

/// Nothing is still on its way once a barrier has returned.
std::size_t Meter::settled_bytes_sent() {
  ranks_.barrier();
  return ranks_.bytes_sent();
}

void Meter::begin_steps() {
  start_step();
  end_phase("start");
  seconds_ = seconds_so_far();
}

void Meter::start_step() {
  sent_before_ = settled_bytes_sent();
  step_start_ = Clock::now();
}

double Meter::end_step(const StepRecord& step) {
  // Every step that is not skipped sends the same, so only those that warm up pay for a count.
  if (steps_counted_ < 2) {
    const std::size_t sent = settled_bytes_sent();
    bytes_.sent = step.skipped && steps_counted_ > 0 ? bytes_.sent : sent - sent_before_;
    steps_counted_ += step.skipped ? 0 : 1;
    sent_before_ = sent;
  }
  const Clock::time_point start = std::exchange(step_start_, Clock::now());
  if (const auto& timeline = detail::context().timeline) {
    timeline->add({"step " + std::to_string(step.number), detail::Activity::compute,
                   detail::Lane::main, start, step_start_ - start},
                  {});
  }
  return std::chrono::duration<double, std::milli>(step_start_ - start).count();
}

void Meter::end_steps(const MemoryBytes& held) {
  bytes_.memory = held;
  const std::array<double, 4> now = seconds_so_far();
  std::transform(now.begin(), now.end(), seconds_.begin(), seconds_.begin(), std::minus{});
  end_phase("steps and checkpoints");
  // What the library does not time, such as cutting samples, is computing too.
  seconds_[static_cast<std::size_t>(detail::Activity::compute)] += std::max(
      0.0, phase_seconds_.back().second - std::accumulate(seconds_.begin(), seconds_.end(), 0.0));
}

void Meter::collect(Summary& summary) {
  const MemoryUsage usage = memory_usage();
  bytes_.memory.activations = usage.highest.activations;
  bytes_.memory.buffers = usage.highest.buffers;
  bytes_.peak = usage.peak;
  const RankFigures mine{bytes_, seconds_, detail::peak_resident_memory()};

  // Only the first rank receives, as a table on each of 1024 threads would take 100 MB.
  const auto world = static_cast<std::size_t>(ranks_.size());
  std::vector<Range> bounds(world, Range{sizeof mine, sizeof mine});
  bounds.front().begin = 0;
  std::vector<RankFigures> all(ranks_.rank() == 0 ? world : 0);
  const auto keep = [&](std::size_t, Range window, std::span<const void* const> copies) {
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      std::memcpy(reinterpret_cast<std::byte*>(&all[rank]) + window.begin, copies[rank],
                  window.size());
    }
  };
  ranks_.group().exchange(std::array{detail::Group::Offered{&mine, bounds}}, DType::uint8, world,
                          sizeof mine, keep, "the ranks' figures");
  for (const RankFigures& rank : all) {
    summary.ranks.push_back(rank.bytes);
    summary.rank_seconds.push_back(rank.seconds);
    summary.peak_resident = std::max(summary.peak_resident, rank.peak_resident);
  }
  summary.phase_seconds = phase_seconds_;
}

}  // namespace lockstep::trainer
