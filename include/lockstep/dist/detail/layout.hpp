#pragma once

// Who owns what. A unit's parameters lie end to end in a flat buffer, which is cut into one chunk
// for each rank. Every rank computes the same layout, so ownership is never communicated.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/unit_spec.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

struct Segment {
  Parameter parameter;
  Range range;  ///< Within the flat buffer.
};

struct Layout {
  bool frozen = false;  ///< Those frozen at the start have a buffer of their own.
  LightVector<Segment> segments;
  std::vector<Range> chunks;  ///< By rank.

  std::size_t size() const { return chunks.back().end; }
  Range whole() const { return {0, size()}; }
};

/// The first place from `cut` on that is between parameters, or at a multiple of one's granule.
inline std::size_t aligned_cut(const Layout& layout, std::size_t cut,
                               const LightFunction<std::size_t(const Parameter&)>& granule) {
  for (const auto& [parameter, range] : layout.segments) {
    if (range.begin < cut && cut < range.end) {
      return std::min(range.begin + round_up(cut - range.begin, granule(parameter)), range.end);
    }
  }
  return cut;
}

/// The layout's chunks, with each cut moved to such a place.
inline std::vector<Range> aligned_chunks(
    const Layout& layout, const LightFunction<std::size_t(const Parameter&)>& granule) {
  std::vector<Range> chunks;
  chunks.reserve(layout.chunks.size());
  for (const Range chunk : layout.chunks) {
    chunks.push_back(
        {chunks.empty() ? 0 : chunks.back().end, aligned_cut(layout, chunk.end, granule)});
  }
  return chunks;
}

/// Lays out the units of one model, in order.
class Sharder {
 public:
  Sharder(std::size_t world, Granule granule) : world_(world), granule_(std::move(granule)) {}

  /// The unit's trainable parameters and then its frozen ones, leaving out either if it has none.
  LightVector<Layout> lay_out(const UnitSpec& unit) {
    LightVector<Layout> layouts;
    for (const bool frozen : {false, true}) {
      Layout layout{frozen, {}, {}};
      std::size_t size = 0;
      for (const Parameter& parameter : unit.parameters) {
        if (parameter.frozen() == frozen) {
          layout.segments.push_back({parameter, {size, size + stored_size(parameter)}});
          size += stored_size(parameter);
        }
      }
      if (!layout.segments.empty()) {
        cut(layout, size);
        layouts.push_back(std::move(layout));
      }
    }
    return layouts;
  }

 private:
  /// As `chunk_bounds`, but the longer chunks go round the ranks from one buffer to the next. So
  /// over the whole model each rank has just what `chunk_bounds` would give it.
  void cut(Layout& layout, std::size_t size) {
    std::size_t even = 0;
    for (std::size_t rank = 0; rank < world_; ++rank) {
      const std::size_t turn = (rank + world_ - dealt_ % world_) % world_;
      const std::size_t begin = even;
      even += chunk_at(size, world_, turn).size();
      layout.chunks.push_back({begin, even});
    }
    layout.chunks = aligned_chunks(
        layout, [this](const Parameter& parameter) { return granule_(parameter.shape()); });
    dealt_ += size;
  }

  std::size_t world_;
  Granule granule_;
  std::size_t dealt_ = 0;  // The elements of all earlier buffers.
};

/// Groups consecutive items, of the given sizes, into runs of at least `least` bytes.
inline std::vector<Range> fill_buckets(const std::vector<std::size_t>& bytes, std::size_t least) {
  std::vector<Range> buckets;
  std::size_t filled = least;
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    if (filled >= least) {
      buckets.push_back({index, index});
      filled = 0;
    }
    filled += bytes[index];
    ++buckets.back().end;
  }
  return buckets;
}

/// The indices that two ranges share.
inline Range overlap(Range left, Range right) {
  const Range inside = within(left, right);
  return {right.begin + inside.begin, right.begin + inside.end};
}

}  // namespace lockstep::detail
