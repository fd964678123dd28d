#pragma once

#include <array>
#include <span>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/channel.hpp"
#include "lockstep/dist/islands/ordered_sum.hpp"
#include "lockstep/kernels/fold.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void OrderedSum::add_wave(Group& teams, const Deal& deal, std::size_t wave,
                                          const ParameterSpans& spans, const IslandMessage* mine,
                                          const IslandMessage& result) {
  if (spans.empty()) {
    return;
  }
  const DType dtype = result.front().dtype;
  const auto own_part = [&](std::size_t size) {
    return chunk_at(size, teams.size(), teams.rank());
  };
  std::size_t own_size = 0;
  std::size_t longest = 0;
  for_each_packet(spans, [&](const LightVector<SpanRun>& /*runs*/, std::size_t size) {
    own_size += own_part(size).size();
    longest = std::max(longest, size);
  });
  if (deal.waves() > 1 && earlier_size_ != own_size) {
    earlier_ = Buffer(earlier_size_ = own_size, dtype, Category::grads);
  }
  std::size_t senders = teams.size();
  while (deal.quotas()[senders - 1] <= wave) {
    --senders;
  }

  const Scratch<std::byte> packet(longest * size_of(dtype));
  const Scratch<std::byte> only_sum(ceil_div(longest, teams.size()) * size_of(dtype));
  std::size_t done = 0;
  for_each_packet(spans, [&](const LightVector<SpanRun>& runs, std::size_t size) {
    const auto each_run = [&](FunctionRef<const SpanRun&, std::byte*> visit) {
      std::byte* place = packet.data();
      for (const SpanRun& run : runs) {
        visit(run, place);
        place += run.range.size() * size_of(dtype);
      }
    };
    if (mine != nullptr) {
      each_run([&](const SpanRun& run, std::byte* to) {
        run.in(*mine, spans).read(to, run.range.size());
      });
    }
    const Range own = own_part(size);
    std::byte* const sum = deal.waves() > 1 ? earlier_.at(done).memory : only_sum.data();
    done += own.size();
    const auto add = [&](std::size_t /*part*/, Range window, std::span<const void* const> copies) {
      const Address to = Address{dtype, sum} + (window.begin - own.begin);
      for (std::size_t team = 0; team < senders && !dry_run(); ++team) {
        if (wave == 0 && team == 0) {
          to.write(copies[team], window.size());
        } else if (wave < deal.quotas()[team]) {
          add_values(to.memory, copies[team], to.memory, dtype, window.size());
        }
      }
    };
    const std::vector<Range> bounds = chunk_bounds(size, teams.size());
    teams.exchange(std::array{Group::ScatterInput{packet.data(), bounds}}, dtype, senders,
                   packet_window, add, "the islands' sums", caller());
    if (wave + 1 == deal.waves()) {
      teams.all_gather(std::array{Group::Gathered{sum, packet.data(), bounds}}, dtype,
                       "the sum of the islands", caller(), packet_window);
      each_run([&](const SpanRun& run, std::byte* from) {
        run.in(result, spans).write(from, run.range.size());
      });
    }
  });
}

}  // namespace lockstep::detail
