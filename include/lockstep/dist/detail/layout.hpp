#pragma once

// Who owns what. A unit's parameters lie end to end in a flat buffer, which is cut into one chunk
// for each rank. Every rank computes the same layout, so ownership is never communicated.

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

/// The layout's chunks, with each cut moved to such a place.
std::vector<Range> aligned_chunks(const Layout& layout,
                                  const LightFunction<std::size_t(const Parameter&)>& granule);

/// Lays out the units of one model, in order.
class Sharder {
 public:
  Sharder(std::size_t world, Granule granule) : world_(world), granule_(std::move(granule)) {}

  /// The unit's trainable parameters and then its frozen ones, leaving out either if it has none.
  LightVector<Layout> lay_out(const UnitSpec& unit);

 private:
  /// As `chunk_bounds`, but the longer chunks go round the ranks from one buffer to the next. So
  /// over the whole model each rank has just what `chunk_bounds` would give it.
  void cut(Layout& layout, std::size_t size);

  std::size_t world_;
  Granule granule_;
  std::size_t dealt_ = 0;  // The elements of all earlier buffers.
};

/// Groups consecutive items, of the given sizes, into runs of at least `least` bytes.
std::vector<Range> fill_buckets(const std::vector<std::size_t>& bytes, std::size_t least);

/// The indices that two ranges share.
Range overlap(Range left, Range right);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/layout.ipp"
#endif
