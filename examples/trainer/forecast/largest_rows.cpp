#include "trainer/forecast/largest_rows.hpp"

#include <algorithm>

#include "lockstep/core/pool.hpp"

namespace lockstep::trainer {

void LargestRows::add_step(const std::vector<Examples::Size>& rows, std::size_t run) {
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

std::vector<Examples::Size> LargestRows::candidates() const {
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

RowSurvey survey_rows(const ExampleSampler& sampler, std::size_t steps, std::size_t ranks,
                      std::size_t groups, std::size_t run) {
  RowSurvey survey{.groups = std::vector<LargestRows>(groups)};
  std::size_t examples = 0;
  std::vector<std::vector<ExampleSampler::Row>> ahead(256);
  for (std::size_t step = 0;
       step < steps && (examples < 1'000'000 || step < sampler.steps_per_epoch()); ++step) {
    if (step % ahead.size() == 0) {
      const std::size_t count = std::min(ahead.size(), steps - step);
      detail::parallel_for(
          {"survey", count, count * detail::work_grain},
          [&](detail::PoolTask task) { ahead[task.index] = sampler.rows(step + task.index); });
    }
    const std::vector<ExampleSampler::Row>& rows = ahead[step % ahead.size()];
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
