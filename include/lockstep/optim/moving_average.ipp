#pragma once

#include <string>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/windowed_pass.hpp"
#include "lockstep/optim/moving_average.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void swap_average(Optimizer& optimizer) {
  std::vector<Parameter> parameters;
  for (const Trained& trained : OptimizerAccess::trained(optimizer)) {
    parameters.push_back(trained.parameter);
  }
  set_weights(parameters, [&] {
    for (const Trained& trained : OptimizerAccess::trained(optimizer)) {
      if (trained.steps == 0) {
        continue;
      }
      const Piece piece = piece_of(trained.parameter);
      const std::size_t width = size_of(piece.weights.dtype);
      WindowedPass(piece.range, {{piece.weights}, {trained.slots[0].entries.at(0)}})
          .run([width](Range window, std::span<std::byte* const> entries) {
            std::swap_ranges(entries[0], entries[0] + window.size() * width, entries[1]);
          });
    }
  });
}

}  // namespace lockstep::detail
