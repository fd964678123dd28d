#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/layout.hpp"

namespace lockstep::detail {

/// Rounds `cut` up to a multiple of the granule of the parameter that it falls in, or to its end.
inline std::size_t aligned_cut(const Layout& layout, std::size_t cut,
                               const LightFunction<std::size_t(const Parameter&)>& granule) {
  for (const auto& [parameter, range] : layout.segments) {
    if (range.begin < cut && cut < range.end) {
      return std::min(range.begin + round_up(cut - range.begin, granule(parameter)), range.end);
    }
  }
  return cut;
}

LOCKSTEP_INLINE std::vector<Range> aligned_chunks(
    const Layout& layout, const LightFunction<std::size_t(const Parameter&)>& granule) {
  std::vector<Range> chunks;
  chunks.reserve(layout.chunks.size());
  for (const Range chunk : layout.chunks) {
    chunks.push_back(
        {chunks.empty() ? 0 : chunks.back().end, aligned_cut(layout, chunk.end, granule)});
  }
  return chunks;
}

LOCKSTEP_INLINE LightVector<Layout> Sharder::lay_out(const UnitSpec& unit) {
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
      cut(layout, size, chunk_at(world_, unit.expert().ranks, unit.expert().rank));
      layouts.push_back(std::move(layout));
    }
  }
  return layouts;
}

LOCKSTEP_INLINE void Sharder::cut(Layout& layout, std::size_t size, Range owners) {
  const std::size_t count = owners.size();
  std::size_t even = 0;
  for (std::size_t rank = 0; rank < world_; ++rank) {
    const std::size_t turn = (rank + count - earlier_elements_ % count) % count;
    const std::size_t begin = even;
    even += rank >= owners.begin && rank < owners.end ? chunk_at(size, count, turn).size() : 0;
    layout.chunks.push_back({begin, even});
  }
  layout.chunks = aligned_chunks(
      layout, [this](const Parameter& parameter) { return granule_(parameter.shape()); });
  earlier_elements_ += size;
}

LOCKSTEP_INLINE std::vector<Range> fill_buckets(const std::vector<std::size_t>& bytes,
                                                std::size_t least) {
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

LOCKSTEP_INLINE Range overlap(Range left, Range right) {
  const Range inside = within(left, right);
  return {right.begin + inside.begin, right.begin + inside.end};
}

}  // namespace lockstep::detail
