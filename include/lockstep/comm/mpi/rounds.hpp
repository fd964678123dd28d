#pragma once

// Cuts a collective into rounds of bounded messages. Every rank makes the same cut, so they post
// their sends and receives in the same order and none can wait on another in a circle.

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "lockstep/core/range.hpp"

namespace lockstep::detail {

/// The same stretch of every rank's chunk of one part. It is one message between each two ranks.
struct Parcel {
  std::size_t part = 0;
  Range stretch;          ///< Counted from the start of a chunk.
  std::size_t place = 0;  ///< Where it starts among the elements of its round.

  /// Its elements in `chunk`, counted from the start of the part. A short chunk may have none.
  Range in(Range chunk) const {
    return {std::min(chunk.begin + stretch.begin, chunk.end),
            std::min(chunk.begin + stretch.end, chunk.end)};
  }
};

/// What one round sends.
using Parcels = std::vector<Parcel>;

/// A round holds at most `limit` elements of any rank's chunks. Small parts share a round.
template <class Part>
std::vector<Parcels> plan_rounds(std::span<const Part> parts, std::size_t limit) {
  std::vector<Parcels> rounds;
  std::size_t filled = limit;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    std::size_t longest = 0;
    for (const Range& chunk : parts[part].bounds) {
      longest = std::max(longest, chunk.size());
    }
    for_each_window({0, longest}, limit, [&](Range stretch) {
      if (filled + stretch.size() > limit) {
        rounds.emplace_back();
        filled = 0;
      }
      rounds.back().push_back({part, stretch, filled});
      filled += stretch.size();
    });
  }
  return rounds;
}

/// The most elements in any round.
inline std::size_t largest_round(const std::vector<Parcels>& rounds) {
  std::size_t largest = 0;
  for (const Parcels& round : rounds) {
    largest = std::max(largest, round.back().place + round.back().stretch.size());
  }
  return largest;
}

}  // namespace lockstep::detail
