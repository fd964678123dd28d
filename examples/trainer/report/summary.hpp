#pragma once

// What a run measured, and how it is printed.

#include <array>
#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "lockstep/core/ledger.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

inline constexpr double unknown = std::numeric_limits<double>::quiet_NaN();

struct StepRecord {
  std::size_t number = 0;  ///< From 1.
  double lr = 0;
  double loss = unknown;
  double grad_norm = unknown;  ///< Before clipping.
  bool skipped = false;        ///< Its gradients overflowed, so it changed only the loss scale.
  double loss_scale = 1;       ///< After the step.
  double ms = unknown;
};

/// One rank's bytes, measured or predicted.
struct RankBytes {
  /// Parameters, gradients and optimizer between steps; activations and buffers at their most.
  MemoryBytes memory;
  std::size_t peak = 0;
  std::size_t sent = 0;  ///< In a step.
};

struct Summary {
  std::string model;
  std::size_t parameters = 0;
  std::size_t trainable = 0;
  std::size_t resumed_from = 0;
  std::size_t steps = 0;  ///< The last step that was done.
  std::size_t skipped_steps = 0;
  bool interrupted = false;
  double loss = unknown;
  double val_loss = unknown;
  double step_ms = unknown;
  std::size_t peak_resident = 0;  ///< Of the largest process.
  std::vector<RankBytes> ranks;
  std::vector<std::array<double, 4>> rank_seconds;  ///< During the steps, by `Activity`.
  std::vector<std::pair<std::string, double>> phase_seconds;
  std::string prompt;
  std::string continuation;
};

double tokens_per_second(const Settings& settings, double step_ms);

/// Such as "4 threads, ZeRO stage 2, fp32".
std::string placement_text(const Settings& settings);

Json ranks_json(const std::vector<RankBytes>& ranks);

/// Of many ranks, it shows the first few and the last.
std::string ranks_text(const std::vector<RankBytes>& ranks);

void print_summary(const Summary& summary, const Settings& settings);

}  // namespace lockstep::trainer
