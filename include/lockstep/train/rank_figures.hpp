#pragma once

// What a `Meter` measures.

#include <array>
#include <cstddef>
#include <string>

#include "lockstep/core/ledger.hpp"

namespace lockstep {

namespace detail {

/// Spent computing, in collectives, waiting for other ranks, and on the disk.
using ActivitySeconds = std::array<double, 4>;

/// One rank's bytes, measured or predicted.
struct RankBytes {
  /// Parameters, gradients and optimizer between steps; activations and buffers at their most.
  MemoryBytes memory{};
  std::size_t peak = 0;  ///< The most held at once.
  std::size_t sent = 0;  ///< In a step.
};

}  // namespace detail

/// A stretch of one rank's run.
struct Phase {
  std::string name;
  double seconds = 0;
  detail::ActivitySeconds activities{};
};

struct RankFigures {
  detail::RankBytes bytes{};
  detail::ActivitySeconds seconds{};
  std::size_t peak_resident = 0;  ///< Of the rank's process.
};

}  // namespace lockstep
