#pragma once

// What a run measured, as text and as JSON.

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/train/rank_figures.hpp"
#include "lockstep/train/train_options.hpp"
#include "trainer/job/job.hpp"
#include "trainer/report/exact_match.hpp"
#include "trainer/report/label_report.hpp"

namespace lockstep::trainer {

/// Tokens a second. `tokens` is 0 in a log of version 0.1, where every step was full.
double pace_of(const Settings& settings, std::size_t tokens, double ms);

/// A figure that is not known is NaN.
struct RunSummary {
  std::size_t resumed_from = 0;
  std::size_t steps = 0;  ///< The last step that was done.
  std::size_t skipped_steps = 0;
  bool interrupted = false;
  bool last_was_validated = false;  ///< On the batches by which `best` was chosen.
  double loss = StepRecord::unknown;
  double val_loss = StepRecord::unknown;
  std::optional<BestModel> best{};
  std::optional<ExactMatch> match_before{};  ///< A resumed run has none.
  std::optional<ExactMatch> match{};
  double step_ms = StepRecord::unknown;
  std::size_t step_tokens = 0;  ///< The mean.
  std::size_t threads = 1;      ///< Of the first rank.

  std::size_t peak_resident = 0;  ///< Of the largest process.
  std::vector<RankBytes> ranks{};
  std::vector<ActivitySeconds> rank_seconds{};  ///< During the steps.
  std::vector<lockstep::Phase> phases{};        ///< Of the first rank.
  std::string prompt{};                         ///< Of the closing sample.
  std::string continuation{};
  Metrics first_metrics{};                 ///< Of the validation before training.
  Metrics val_metrics{};                   ///< Measured with `val_loss`.
  std::optional<LabelReport> labelling{};  ///< A classifier's.

  /// Whether an earlier step beat the last. A run that stops between validations cannot tell.
  bool was_better_before() const { return last_was_validated && best && best->step != steps; }

  double tokens_per_second(const Settings& settings) const;
};

/// Such as "12 x 64 tokens" or "8 conversations".
std::string batch_text(const Job& job);

/// Such as "4 ranks, ZeRO stage 2, fp32".
std::string placement_text(const Settings& settings);

nlohmann::ordered_json ranks_json(const std::vector<RankBytes>& ranks);

/// A table. Of many ranks, it shows the first few and the last.
std::string ranks_text(const std::vector<RankBytes>& ranks);

nlohmann::ordered_json summary_json(const Job& job, const RunSummary& summary);
std::string summary_text(const Job& job, const RunSummary& summary);

}  // namespace lockstep::trainer
