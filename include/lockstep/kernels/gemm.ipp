#pragma once

#include <limits>
#include <type_traits>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/gemm.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ProductGrid::ProductGrid(std::size_t m, std::size_t n, std::size_t k,
                                         bool a_transposed)
    : rows(m), columns(n) {
  constexpr std::size_t long_task = std::size_t{1} << 22U;
  const std::size_t cost = gemm_cost(m, n, k);
  const std::size_t threads = threads_for(cost);
  if (threads == 1) {
    return;
  }
  const std::size_t pieces = threads * std::clamp<std::size_t>(cost / threads / long_task, 1, 8);
  // Part of a panel fills the registers badly. One row uses no panels.
  const std::size_t unit = m == 1 ? 32 : widest_panel;
  std::size_t least = std::numeric_limits<std::size_t>::max();
  for (std::size_t down = 1; down <= pieces; ++down) {
    if (pieces % down != 0) {
      continue;
    }
    const std::size_t height = round_up(ceil_div(m, down), tile_rows);
    const std::size_t width = round_up(ceil_div(n, pieces / down), unit);
    const std::size_t turns = ceil_div(ceil_div(m, height) * ceil_div(n, width), threads);
    const std::size_t time =
        turns * (height * width + 24 * width + (a_transposed ? 32 : 16) * height);
    if (time < least) {
      least = time;
      rows = height;
      columns = width;
    }
  }
}

}  // namespace lockstep::detail
