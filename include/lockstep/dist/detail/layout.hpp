#pragma once

// Who owns what. A unit's parameters lie end to end in a flat buffer, which is cut into one chunk
// for each rank. Every rank computes the same layout, so ownership is never communicated.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "lockstep/dist/detail/unit_spec.hpp"

namespace lockstep::detail {

struct Segment {
  Parameter parameter;
  Range range;  ///< Within the flat buffer.
};

struct Layout {
  bool frozen = false;  ///< Frozen parameters have a buffer of their own, with no gradients.
  std::vector<Segment> segments;
  std::vector<Range> chunks;  ///< By rank.

  std::size_t size() const { return chunks.back().end; }
  Range whole() const { return {0, size()}; }
};

/// The multiple at which the optimizer lets a parameter of this shape be cut.
using Granule = std::function<std::size_t(const Shape&)>;

/// Lays out the units of one model, in order.
class Sharder {
 public:
  Sharder(std::size_t world, Granule granule) : world_(world), granule_(std::move(granule)) {}

  /// The unit's trainable parameters and then its frozen ones, leaving out either if it has none.
  std::vector<Layout> lay_out(const UnitSpec& unit) {
    std::vector<Layout> layouts;
    for (const bool frozen : {false, true}) {
      Layout layout{frozen, {}, {}};
      std::size_t size = 0;
      for (const Parameter& parameter : unit.parameters) {
        if (parameter.frozen() == frozen) {
          layout.segments.push_back({parameter, {size, size + parameter.numel()}});
          size += parameter.numel();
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
      const std::size_t begin = rank == 0 ? 0 : layout.chunks.back().end;
      even += chunk_at(size, world_, turn).size();
      layout.chunks.push_back({begin, snap(layout, even)});
    }
    dealt_ += size;
  }

  /// The first place from `cut` on where the optimizer allows one.
  std::size_t snap(const Layout& layout, std::size_t cut) const {
    for (const auto& [parameter, range] : layout.segments) {
      if (range.begin < cut && cut < range.end) {
        const std::size_t inside = round_up(cut - range.begin, granule_(parameter.shape()));
        return std::min(range.begin + inside, range.end);
      }
    }
    return cut;
  }

  std::size_t world_;
  Granule granule_;
  std::size_t dealt_ = 0;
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
