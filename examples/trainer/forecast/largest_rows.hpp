#pragma once

// Packed rows differ in length, and in how many of their tokens count and so need logits. The order
// of a run's examples is known beforehand, so a plan can look for the rows that take the most.

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

#include "lockstep/data/packing.hpp"

namespace lockstep::trainer {

/// The extremes of the rows that one rank runs, or several ranks.
class LargestRows {
 public:
  /// Takes one rank's rows of one step, in their order. `run` of them may be held at once.
  void add_step(const std::vector<Examples::Size>& rows, std::size_t run) {
    most_inputs_.resize(run);
    for (std::size_t first = 0; first < rows.size(); ++first) {
      std::size_t& longest = longest_by_targets_[rows[first].targets];
      longest = std::max(longest, rows[first].inputs);
      std::size_t inputs = 0;
      for (std::size_t count = 0; count < run; ++count) {
        inputs += first + count < rows.size() ? rows[first + count].inputs : 0;
        most_inputs_[count] = std::max(most_inputs_[count], inputs);
      }
    }
  }

  /// Those that no other row exceeds in both sizes. Rows within a 32nd of each other's length give
  /// way to one that covers both, which keeps the list short.
  std::vector<Examples::Size> candidates() const {
    std::vector<Examples::Size> found;
    std::size_t similar = 0;  // The greatest length that the last one found may stand for.
    for (auto row = longest_by_targets_.rbegin(); row != longest_by_targets_.rend(); ++row) {
      const auto [targets, inputs] = *row;
      if (inputs > similar) {
        found.push_back({.inputs = inputs, .targets = targets});
        similar = inputs + inputs / 32;
      } else if (!found.empty()) {
        found.back().inputs = std::max(found.back().inputs, inputs);
      }
    }
    return found;
  }

  /// The most tokens in `count` consecutive rows, from 1 to `run`.
  std::size_t most_inputs(std::size_t count) const { return most_inputs_.at(count - 1); }

 private:
  std::map<std::size_t, std::size_t> longest_by_targets_;
  std::vector<std::size_t> most_inputs_;
};

struct RowSurvey {
  std::vector<LargestRows> groups;  ///< Data-parallel rank r is in group r % groups.size().
  std::size_t most_in_step = 0;
};

/// Deals the rows of the first `steps` steps to `ranks`, as a step does. Beyond a million examples
/// it goes on only to the end of the first epoch, as larger rows are then unlikely.
inline RowSurvey survey_rows(const ExampleSampler& sampler, std::size_t steps, std::size_t ranks,
                             std::size_t groups, std::size_t run) {
  RowSurvey survey{.groups = std::vector<LargestRows>(groups)};
  std::size_t examples = 0;
  for (std::size_t step = 0;
       step < steps && (examples < 1'000'000 || step < sampler.steps_per_epoch()); ++step) {
    const std::vector<ExampleSampler::Row> rows = sampler.rows(step);
    examples += rows.back().samples.end;
    survey.most_in_step = std::max(survey.most_in_step, rows.size());
    for (std::size_t rank = 0; rank < std::min(ranks, rows.size()); ++rank) {
      std::vector<Examples::Size> own;
      for (std::size_t index = rank; index < rows.size(); index += ranks) {
        own.push_back(rows[index].size);
      }
      survey.groups[rank % groups].add_step(own, run);
    }
  }
  return survey;
}

}  // namespace lockstep::trainer
