#pragma once

// The model of Rajbhandari et al., "ZeRO: Memory Optimizations Toward Training Trillion Parameter
// Models" (SC 2020): 16-bit parameters and gradients, and 12 bytes a parameter for Adam's float32
// master weights and moments. It needs only a count of parameters; `plan` predicts a real run.

#include <optional>

#include "lockstep/core/error.hpp"

namespace lockstep {

struct PaperModel {
  double parameters = 0;
  int world = 1;
  double activations = 0;  ///< Bytes on each rank, at any stage.

  /// What each rank holds. Stage 0 is DDP.
  double bytes(int stage) const;

  /// What each rank sends in a step: a reduce-scatter, and an all-gather or at stage 3 two.
  double sent(int stage) const;

  /// Each stage costs more time than the one before, so the lowest that fits is the one to use.
  std::optional<int> lowest_stage(double memory) const;

 private:
  void check(int stage) const;
};

/// The share of a step that is spent computing, without overlap. Bandwidth is in bytes a second.
double efficiency(double compute_seconds, double bytes_sent, double bandwidth);

/// The bandwidth at which `efficiency` is `target`.
double bandwidth_needed(double compute_seconds, double bytes_sent, double target);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/plan/paper.ipp"
#endif
