#pragma once

// What a run measured, and how it is printed.

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/train/rank_figures.hpp"
#include "lockstep/train/train_options.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

inline constexpr double unknown = StepRecord::unknown;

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
  std::optional<BestModel> best;
  double step_ms = unknown;
  std::size_t step_tokens = 0;    ///< The mean.
  std::size_t threads = 1;        ///< Of the first rank.
  std::size_t rounds = 1;         ///< The micro-batches of the first rank, in the first step.
  std::size_t peak_resident = 0;  ///< Of the largest process.
  std::vector<RankBytes> ranks;
  std::vector<std::array<double, 4>> rank_seconds;  ///< During the steps, by `Activity`.
  std::vector<std::pair<std::string, double>> phase_seconds;
  std::string prompt;
  std::string continuation;

  void add(const std::vector<RankFigures>& figures, const std::vector<Phase>& phases);
};

/// `tokens` is 0 for a step of an old log, which had no count since every step was full.
double tokens_per_second(const Settings& settings, std::size_t tokens, double ms);

/// Such as "4 threads, ZeRO stage 2, fp32".
std::string placement_text(const Settings& settings);

/// Such as "12 x 64 tokens" or "8 conversations".
std::string batch_text(const Settings& settings);

Json ranks_json(const std::vector<RankBytes>& ranks);

/// Of many ranks, it shows the first few and the last.
std::string ranks_text(const std::vector<RankBytes>& ranks);

void print_summary(const Summary& summary, const Settings& settings);

}  // namespace lockstep::trainer
