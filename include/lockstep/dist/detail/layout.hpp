#pragma once

// Which rank owns which elements. A unit's parameters are concatenated into a flat buffer, which is
// split into one chunk for each rank. A rank's chunk is its shard, or in the paper its partition.
// Every rank computes the same layout, so ownership is never communicated.

#include <cstddef>
#include <vector>

#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/unit_spec.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

/// One parameter's place in a flat buffer.
struct Segment {
  Parameter parameter;
  Range range;  ///< Within the flat buffer.
};

struct Layout {
  bool frozen = false;  ///< Parameters that are frozen when sharded get a separate buffer.
  LightVector<Segment> segments;
  std::vector<Range> chunks;  ///< By rank.

  std::size_t size() const { return chunks.back().end; }
  Range whole() const { return {0, size()}; }
};

/// The layout's chunks, with each boundary that falls inside a parameter rounded up to a multiple
/// of that parameter's `granule`. An optimizer that works on whole rows or blocks needs this.
std::vector<Range> aligned_chunks(const Layout& layout,
                                  const LightFunction<std::size_t(const Parameter&)>& granule);

/// Lays out the units of one model, in order.
class Sharder {
 public:
  Sharder(std::size_t world, Granule granule) : world_(world), granule_(std::move(granule)) {}

  /// One layout for the unit's trainable parameters, then one for its frozen ones. An empty layout
  /// is left out.
  LightVector<Layout> lay_out(const UnitSpec& unit);

 private:
  /// Splits `size` elements evenly among the `owners`, without padding. The ranks take turns at
  /// getting the remainder, from one buffer to the next, so that their totals over the model stay
  /// even too.
  void cut(Layout& layout, std::size_t size, Range owners);

  std::size_t world_;
  Granule granule_;
  std::size_t earlier_elements_ = 0;  // The elements of all earlier buffers.
};

/// Groups consecutive items, of the given sizes, into buckets of at least `least` bytes. The last
/// may be smaller.
std::vector<Range> fill_buckets(const std::vector<std::size_t>& bytes, std::size_t least);

/// The indices that two ranges share.
Range overlap(Range left, Range right);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/layout.ipp"
#endif
