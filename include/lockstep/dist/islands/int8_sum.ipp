#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/unfused.hpp"
#include "lockstep/dist/detail/channel.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/dist/islands/int8_sum.hpp"

namespace lockstep::detail {

inline constexpr std::size_t int8_block = 256;

inline Range blocks_of(Range elements) {
  return {elements.begin / int8_block, ceil_div(elements.end, int8_block)};
}

/// A run's scales, and then its codes.
inline std::size_t encoded_bytes(const SpanRun& run) {
  return blocks_of(run.range).size() * sizeof(float) + run.range.size();
}

/// Calls `visit` with the number of each block, and its place in `elements`, on the rank's threads.
inline void for_each_int8_block(Range elements, FunctionRef<std::size_t, Range> visit) {
  const Range blocks = blocks_of(elements);
  parallel_ranges("int8 blocks", blocks.size(), 3 * int8_block, [&](Range some) {
    for (std::size_t block = blocks.begin + some.begin; block < blocks.begin + some.end; ++block) {
      visit(block, within({block * int8_block, (block + 1) * int8_block}, elements));
    }
  });
}

/// The bits of the largest magnitude in each block of a parameter. They are in the order of the
/// magnitudes, with NaN above all. A shard may end within a block, so the `team`, if any, compares.
inline std::vector<std::int64_t> block_maxima(const ParameterSpan& span, Address values,
                                              Group* team, float* spare) {
  std::vector<std::int64_t> maxima(ceil_div(span.parameter.numel(), int8_block));
  for_each_window(span.range, packet_size, [&](Range window) {
    (values + (window.begin - span.range.begin)).read(spare, window.size());
    for_each_int8_block(window, [&](std::size_t block, Range part) {
      std::uint32_t most = 0;
      for (std::size_t index = part.begin; index < part.end; ++index) {
        most = std::max(most, std::bit_cast<std::uint32_t>(spare[index]) & 0x7fffffffU);
      }
      maxima[block] = std::max<std::int64_t>(maxima[block], most);
    });
  });
  if (team != nullptr && !dry_run()) {
    team->all_reduce_control(maxima, Op::max, "the scales of the islands' messages", caller());
  }
  return maxima;
}

/// Writes a run at `to`, and leaves the rounding errors in `values`. A block that is not finite is
/// sent as such, and leaves no error, so that only this one step is spoilt.
inline void encode_run(const SpanRun& run, const std::vector<std::int64_t>& maxima, float* values,
                       std::byte* to) {
  const Range blocks = blocks_of(run.range);
  auto* const codes = reinterpret_cast<std::int8_t*>(to + blocks.size() * sizeof(float));
  for_each_int8_block(run.range, [&](std::size_t block, Range part) {
    const float scale = std::bit_cast<float>(static_cast<std::uint32_t>(maxima[block])) / 127;
    std::memcpy(to + (block - blocks.begin) * sizeof(float), &scale, sizeof(float));
    if (!std::isnormal(scale)) {
      std::fill(codes + part.begin, codes + part.end, 0);
      std::fill(values + part.begin, values + (std::isfinite(scale) ? part.begin : part.end), 0);
      return;
    }
    constexpr float no_fraction = 0x1.8p23F;  // Adding it rounds to the nearest whole number.
    for (std::size_t index = part.begin; index < part.end; ++index) {
      const float code = (values[index] / scale + no_fraction) - no_fraction;
      codes[index] = static_cast<std::int8_t>(code);
      values[index] -= unfused(code * scale);
    }
  });
}

inline void add_decoded_run(const SpanRun& run, const std::byte* from, float* sums) {
  const Range blocks = blocks_of(run.range);
  const auto* codes = reinterpret_cast<const std::int8_t*>(from + blocks.size() * sizeof(float));
  for_each_int8_block(run.range, [&](std::size_t block, Range part) {
    float scale = 0;
    std::memcpy(&scale, from + (block - blocks.begin) * sizeof(float), sizeof(float));
    for (std::size_t index = part.begin; index < part.end; ++index) {
      sums[index] += unfused(static_cast<float>(codes[index]) * scale);
    }
  });
}

LOCKSTEP_INLINE void sum_in_int8(const MeshGroups& groups, const Deal& deal,
                                 const ParameterSpans& spans, bool sharded,
                                 const LightVector<IslandMessage>& residuals,
                                 const IslandMessage& result) {
  Group& teams = *groups.teams;
  const Scratch<float> values(packet_size);
  std::vector<std::vector<std::int64_t>> maxima;  // By island of this team, and then by span.
  for (const IslandMessage& residual : residuals) {
    for (std::size_t span = 0; span < spans.size(); ++span) {
      maxima.push_back(block_maxima(spans[span], residual[span],
                                    sharded && groups.data->size() > 1 ? groups.data : nullptr,
                                    values.data()));
    }
  }
  for_each_packet(spans, [&](const LightVector<SpanRun>& runs, std::size_t /*size*/) {
    std::size_t bytes = 0;  // Of one island.
    for (const SpanRun& run : runs) {
      bytes += encoded_bytes(run);
    }
    std::vector<Range> bounds;
    for (const std::size_t quota : deal.quotas()) {
      const std::size_t begin = bounds.empty() ? 0 : bounds.back().end;
      bounds.push_back({begin, begin + quota * bytes});
    }
    const Scratch<std::byte> packets(bounds.back().end);
    std::byte* const mine = packets.data() + bounds[teams.rank()].begin;
    std::byte* place = mine;
    for (std::size_t wave = 0; wave < residuals.size(); ++wave) {
      for (const SpanRun& run : runs) {
        const Address residual = run.in(residuals[wave], spans);
        residual.read(values.data(), run.range.size());
        encode_run(run, maxima[wave * spans.size() + run.span], values.data(), place);
        residual.write(values.data(), run.range.size());
        place += encoded_bytes(run);
      }
    }
    teams.all_gather(std::array{Group::Gathered{mine, packets.data(), bounds}}, DType::uint8,
                     "the islands' messages", caller(), packet_window);
    place = packets.data();
    for (const SpanRun& run : runs) {
      std::fill_n(values.data(), dry_run() ? 0 : run.range.size(), 0);
      for (std::size_t wave = 0; wave < deal.waves(); ++wave) {
        for (std::size_t team = 0; team < teams.size(); ++team) {
          if (wave < deal.quotas()[team]) {
            add_decoded_run(run, place + bounds[team].begin + wave * bytes, values.data());
          }
        }
      }
      run.in(result, spans).write(values.data(), run.range.size());
      place += encoded_bytes(run);
    }
  });
}

}  // namespace lockstep::detail
