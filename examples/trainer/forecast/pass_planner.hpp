#pragma once

// Plans a job's ranks for its largest micro-batches.

#include <compare>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <tuple>

#include "lockstep/plan/forecast.hpp"
#include "trainer/forecast/largest_rows.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// The ranks' plans, and what they were made from.
struct Passes {
  Forecast run{};
  std::size_t micro_batches = 0;  ///< The most in a step.
};

class PassPlanner {
 public:
  /// For a `search`, one rank of a large job stands for all that are as busy.
  PassPlanner(const Job& job, bool search);

  Passes operator()(const Settings& settings);

  /// The largest share of the model's arithmetic that any of so many pipeline stages has.
  double slowest_stage(std::size_t stages) const;

 private:
  static constexpr std::size_t most_ranks = 8;

  /// What a rank's micro-batches hold. A pipeline stage keeps several, which are not all as long.
  struct Rows {
    Examples::Size largest{1, 1};
    Examples::Size others{1, 1};
  };

  /// All that a `RowSurvey` depends on.
  struct SurveyKey {
    std::size_t steps;  ///< 0 for an epoch of the held-out examples.
    std::size_t batch;
    std::size_t micro_batch;
    std::size_t ranks;
    std::size_t groups;
    std::size_t in_flight;

    auto operator<=>(const SurveyKey&) const = default;
  };

  Forecast planned_run(const Settings& settings, std::size_t micro_batches,
                       const Footprint::Loss& loss) const;
  Passes of_windows(const Settings& settings);

  /// GRPO's answers are not known beforehand, so this plans for the longest.
  Passes of_answers(const Settings& settings);

  /// Validation keeps no activations, but in a short run it may have by far the longest rows.
  Passes of_conversations(const Settings& settings);

  void raise_peaks(const Settings& settings, Forecast& run, const Forecast& other) const;

  /// Plans each rank for the largest row that it gets in so many `steps`, by default an epoch's.
  Passes of_rows(const Settings& settings, const ExampleSampler& sampler,
                 std::optional<std::size_t> steps = {});

  /// For a rank that keeps up to `held` of the `seen` rows at once.
  static Rows rows_of(const LargestRows& seen, std::size_t held,
                      const std::function<std::size_t(Examples::Size)>& cost);

  /// Without any teacher, since it only ranks the rows. Under `NoGrad`, it is validation's.
  std::size_t peak_of(Examples::Size row, bool recompute);

  /// Of a micro-batch of this `shape`, in which so many tokens are `counted`.
  Tensor loss_of(const Shape& shape, std::size_t counted, LanguageModel* teacher = nullptr) const;

  /// Of a row of so many `tokens`, in `texts` of about equal length.
  Tensor classifier_loss(std::size_t tokens, std::size_t texts) const;

  const Job& job_;
  bool search_;
  std::unique_ptr<LanguageModel> teacher_;
  std::unique_ptr<Module> model_;
  std::map<std::tuple<bool, bool, std::size_t, std::size_t>, std::size_t> peaks_;
  std::map<SurveyKey, RowSurvey> surveys_;
};

}  // namespace lockstep::trainer
