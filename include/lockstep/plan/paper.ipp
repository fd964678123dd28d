#pragma once

#include <cmath>

#include "lockstep/core/inline.hpp"
#include "lockstep/plan/paper.hpp"

namespace lockstep {

LOCKSTEP_INLINE double PaperModel::bytes(int stage) const {
  check(stage);
  const auto share = [&](int sharded_from) { return stage >= sharded_from ? 1.0 / world : 1.0; };
  return parameters * (2 * share(3) + 2 * share(2) + 12 * share(1)) + activations;
}

LOCKSTEP_INLINE double PaperModel::sent(int stage) const {
  check(stage);
  return (stage == 3 ? 3 : 2) * 2 * parameters * (world - 1) / world;
}

LOCKSTEP_INLINE std::optional<int> PaperModel::lowest_stage(double memory) const {
  for (int stage = 0; stage <= 3; ++stage) {
    if (bytes(stage) <= memory) {
      return stage;
    }
  }
  return std::nullopt;
}

LOCKSTEP_INLINE void PaperModel::check(int stage) const {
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

LOCKSTEP_INLINE double efficiency(double compute_seconds, double bytes_sent, double bandwidth) {
  if (!(compute_seconds > 0 && bandwidth > 0)) {
    detail::fail("efficiency: the compute time is ", compute_seconds, " and the bandwidth ",
                 bandwidth, ", but both must be above 0");
  }
  return compute_seconds / (compute_seconds + bytes_sent / bandwidth);
}

LOCKSTEP_INLINE double bandwidth_needed(double compute_seconds, double bytes_sent, double target) {
  if (!(compute_seconds > 0 && target > 0 && target < 1)) {
    detail::fail("bandwidth_needed: the compute time is ", compute_seconds, " and the target ",
                 target, ", but the time must be above 0 and the target between 0 and 1");
  }
  return bytes_sent / compute_seconds * target / (1 - target);
}

}  // namespace lockstep
