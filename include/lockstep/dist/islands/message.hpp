#pragma once

// What an island gives to a sum: some elements of each parameter, in memory or on disk. The ranks
// that hold the same shards in their teams have the same elements.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lockstep/core/buffer.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/windowed_pass.hpp"
#include "lockstep/nn/parameter.hpp"

namespace lockstep::detail {

/// This rank's elements of one parameter.
struct ParameterSpan {
  Parameter parameter;
  Range range;
};

using ParameterSpans = LightVector<ParameterSpan>;

/// For each span, the address of its first element.
using IslandMessage = LightVector<Address>;

/// Some consecutive elements of a span, by their indices in its parameter.
struct SpanRun {
  std::size_t span = 0;
  Range range;

  Address in(const IslandMessage& message, const ParameterSpans& spans) const {
    return message[span] + (range.begin - spans[span].range.begin);
  }
};

/// The elements that travel in one collective.
inline constexpr std::size_t packet_size = std::size_t{1} << 17U;

/// The bytes of a packet that are in flight. MPI sends pieces of this without first asking their
/// receiver, whose answer would queue behind its own data, and leave half of a slow link idle.
inline constexpr std::size_t packet_window = std::size_t{128} << 10U;

/// Calls `visit` with the runs of each packet, and their total size. A run ends where its span
/// does, or at a multiple of `packet_size`.
inline void for_each_packet(const ParameterSpans& spans,
                            FunctionRef<const LightVector<SpanRun>&, std::size_t> visit) {
  LightVector<SpanRun> runs;
  std::size_t size = 0;
  for (std::size_t span = 0; span < spans.size(); ++span) {
    const Range whole = spans[span].range;
    for (Range run{whole.begin, whole.begin}; run.end < whole.end;) {
      run = {run.end, std::min(round_up(run.end + 1, packet_size), whole.end)};
      if (size + run.size() > packet_size) {
        visit(runs, size);
        runs.clear();
        size = 0;
      }
      runs.push_back({span, run});
      size += run.size();
    }
  }
  if (size != 0) {
    visit(runs, size);
  }
}

/// Calls `visit` with windows of two arrays of `count` elements, and their length, on the rank's
/// threads. It may write to `to`, and to `from` if `writes_both`.
inline void for_each_pair(Address from, Address to, std::size_t count, bool writes_both,
                          FunctionRef<std::byte*, std::byte*, std::size_t> visit) {
  if (count != 0) {
    WindowedPass({0, count}, {{.start = from, .writes = writes_both}, {.start = to}})
        .run_in_parallel("islands", 2, 0,
                         [&](Range window, std::span<std::byte* const> entries, PoolTask /*task*/) {
                           visit(entries[0], entries[1], window.size());
                         });
  }
}

inline void copy_entries(Address from, Address to, std::size_t count) {
  for_each_pair(from, to, count, false,
                [&](std::byte* source, std::byte* target, std::size_t size) {
                  std::copy_n(source, size * size_of(to.dtype), target);
                });
}

}  // namespace lockstep::detail
