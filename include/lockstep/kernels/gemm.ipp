#pragma once

#include <limits>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/gemm.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ProductGrid::ProductGrid(std::size_t all_rows, std::size_t all_columns,
                                         std::size_t k, bool packs_a, std::size_t strip)
    : m(all_rows), n(all_columns), rows(m), columns(n) {
  constexpr std::size_t long_task = std::size_t{1} << 22U;
  const std::size_t cost = gemm_cost(m, n, k);
  const std::size_t threads = threads_for(cost);
  const std::size_t most_each = std::clamp<std::size_t>(cost / threads / long_task, 1, 8);
  std::size_t least = std::numeric_limits<std::size_t>::max();
  for (std::size_t each = 1; threads > 1 && each <= most_each; ++each) {
    const std::size_t pieces = threads * each;
    for (std::size_t down = 1; down <= pieces; ++down) {
      if (pieces % down != 0) {
        continue;
      }
      const std::size_t height = round_up(ceil_div(m, down), strip);
      const std::size_t width = round_up(ceil_div(n, pieces / down), widest_panel);
      const std::size_t turns = ceil_div(ceil_div(m, height) * ceil_div(n, width), threads);
      const std::size_t time = turns * (height * width + 24 * width + (packs_a ? 32 : 16) * height);
      // With small pieces, a thread that is held up can leave some to the others.
      const std::size_t expected = time + time / (32 * each);
      if (expected < least) {
        least = expected;
        rows = height;
        columns = width;
      }
    }
  }
}

}  // namespace lockstep::detail
