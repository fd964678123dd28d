#pragma once

// Adds up the islands' messages in island order, whichever teams have them. Each wave is a
// reduce-scatter among the teams, and the last is followed by an all-gather.

#include <cstddef>

#include "lockstep/comm/group.hpp"
#include "lockstep/dist/islands/deal.hpp"
#include "lockstep/dist/islands/message.hpp"

namespace lockstep::detail {

class OrderedSum {
 public:
  /// Every team must call it for each of the deal's waves in turn. `mine` is null if this team has
  /// no island in the wave. The last wave writes the sum to `result`, which may be one of the
  /// messages.
  void add_wave(Group& teams, const Deal& deal, std::size_t wave, const ParameterSpans& spans,
                const IslandMessage* mine, const IslandMessage& result);

  void count(MemoryBytes& total) const { earlier_.count(total); }

 private:
  Buffer earlier_;  // This team's part of each packet, added over the waves so far.
  std::size_t earlier_size_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/islands/ordered_sum.ipp"
#endif
