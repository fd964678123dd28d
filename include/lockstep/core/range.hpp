#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// The indices `begin` up to, but without, `end`.
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  constexpr std::size_t size() const { return end - begin; }
  constexpr bool empty() const { return begin == end; }
  bool operator==(const Range&) const = default;
};

namespace detail {

constexpr std::size_t ceil_div(std::size_t count, std::size_t step) {
  return count / step + (count % step == 0 ? 0 : 1);
}

constexpr std::size_t round_up(std::size_t count, std::size_t step) {
  return ceil_div(count, step) * step;
}

/// The part of `range` inside `frame`, counted from the start of `frame`. It may be empty.
constexpr Range within(Range range, Range frame) {
  return {std::clamp(range.begin, frame.begin, frame.end) - frame.begin,
          std::clamp(range.end, frame.begin, frame.end) - frame.begin};
}

/// Calls `visit` on consecutive pieces of `range`, each of `step` indices but the last.
template <class Visit>
void for_each_window(Range range, std::size_t step, Visit&& visit) {
  for (std::size_t begin = range.begin; begin < range.end; begin += step) {
    visit(Range{begin, std::min(begin + step, range.end)});
  }
}

/// Element `index` of `chunk_bounds(count, parts)`.
constexpr Range chunk_at(std::size_t count, std::size_t parts, std::size_t index) {
  const auto start = [&](std::size_t part) {
    return part * (count / parts) + std::min(part, count % parts);
  };
  return {start(index), start(index + 1)};
}

}  // namespace detail

/// Cuts `count` elements into `parts` chunks. The first `count % parts` get one element more, and a
/// chunk may be empty. It is a pure function, so ranks agree on ownership without talking.
inline std::vector<Range> chunk_bounds(std::size_t count, std::size_t parts) {
  if (parts == 0) {
    detail::fail("chunk_bounds: cannot cut ", count, " elements into 0 parts");
  }
  std::vector<Range> chunks(parts);
  for (std::size_t index = 0; index < parts; ++index) {
    chunks[index] = detail::chunk_at(count, parts, index);
  }
  return chunks;
}

}  // namespace lockstep
