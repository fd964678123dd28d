#pragma once

// The model of Rajbhandari et al., "ZeRO: Memory Optimizations Toward Training Trillion Parameter
// Models" (SC 2020): 16-bit parameters and gradients, and 12 bytes a parameter for Adam's float32
// master weights and moments. It needs only a count of parameters; `plan` predicts a real run.

#include <cmath>
#include <optional>

#include "lockstep/core/error.hpp"

namespace lockstep {

struct PaperModel {
  double parameters = 0;
  int world = 1;
  double activations = 0;  ///< Bytes on each rank, at any stage.

  /// What each rank holds. Stage 0 is DDP.
  double bytes(int stage) const {
    check(stage);
    const auto share = [&](int sharded_from) { return stage >= sharded_from ? 1.0 / world : 1.0; };
    return parameters * (2 * share(3) + 2 * share(2) + 12 * share(1)) + activations;
  }

  /// What each rank sends in a step: a reduce-scatter, and an all-gather or at stage 3 two.
  double sent(int stage) const {
    check(stage);
    return (stage == 3 ? 3 : 2) * 2 * parameters * (world - 1) / world;
  }

  /// Each stage costs more time than the one before, so the lowest that fits is the one to use.
  std::optional<int> lowest_stage(double memory) const {
    for (int stage = 0; stage <= 3; ++stage) {
      if (bytes(stage) <= memory) {
        return stage;
      }
    }
    return std::nullopt;
  }

 private:
  void check(int stage) const {
    if (stage < 0 || stage > 3) {
      detail::fail("the stage is ", stage, ", but must be 0 to 3");
    }
    if (world < 1) {
      detail::fail("the world is ", world, ", but must be at least 1");
    }
    if (!(parameters >= 0 && activations >= 0) || std::isinf(parameters + activations)) {
      detail::fail("the parameters are ", parameters, " and the activations ", activations,
                   ", but both must be finite and not negative");
    }
  }
};

/// The share of a step that is spent computing, without overlap. Bandwidth is in bytes a second.
inline double efficiency(double compute_seconds, double bytes_sent, double bandwidth) {
  if (!(compute_seconds > 0 && bandwidth > 0)) {
    detail::fail("efficiency: the compute time is ", compute_seconds, " and the bandwidth ",
                 bandwidth, ", but both must be above 0");
  }
  return compute_seconds / (compute_seconds + bytes_sent / bandwidth);
}

/// The bandwidth at which `efficiency` is `target`.
inline double bandwidth_needed(double compute_seconds, double bytes_sent, double target) {
  if (!(compute_seconds > 0 && target > 0 && target < 1)) {
    detail::fail("bandwidth_needed: the compute time is ", compute_seconds, " and the target ",
                 target, ", but the time must be above 0 and the target between 0 and 1");
  }
  return bytes_sent / compute_seconds * target / (1 - target);
}

}  // namespace lockstep
