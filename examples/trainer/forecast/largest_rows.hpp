#pragma once

// Packed rows differ in length, and in how many of their tokens count and so need logits. The order
// of a run's examples is known beforehand, so a plan can look for the rows that take the most.

#include <cstddef>
#include <map>
#include <vector>

#include "lockstep/data/packing.hpp"

namespace lockstep::trainer {

/// The extremes of the rows that one rank runs, or several ranks.
class LargestRows {
 public:
  /// Takes one rank's rows of one step, in their order. `run` of them may be held at once.
  void add_step(const std::vector<Examples::Size>& rows, std::size_t run);

  /// Those that no other row exceeds in both sizes. Rows within a 32nd of each other's length give
  /// way to one that covers both, which keeps the list short.
  std::vector<Examples::Size> candidates() const;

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
RowSurvey survey_rows(const ExampleSampler& sampler, std::size_t steps, std::size_t ranks,
                      std::size_t groups, std::size_t run);

}  // namespace lockstep::trainer
