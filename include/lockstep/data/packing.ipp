#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/packing.hpp"
#include "lockstep/data/shared_prefix.hpp"

namespace lockstep {

LOCKSTEP_INLINE ExampleSampler::ExampleSampler(Examples examples, const Options& options)
    : examples_(std::move(examples)), options_(options) {
  if (examples_.empty() || options.batch == 0 || options.micro_batch == 0) {
    detail::fail("cannot take batches of ", options.batch, " and micro-batches of ",
                 options.micro_batch, " from the ", examples_.size(), " examples of ",
                 examples_.name(), ": each must be at least 1");
  }
}

LOCKSTEP_INLINE std::vector<ExampleSampler::Row> ExampleSampler::rows(std::size_t step) const {
  std::vector<std::size_t> indices(samples_in(step));
  for (std::size_t sample = 0; sample < indices.size(); ++sample) {
    indices[sample] = index_of(step, sample);
  }
  const std::size_t most = longest_unshared_row(indices) * 21 / 20;
  std::vector<Row> cut;
  PackedRow row;
  for (std::size_t sample = 0; sample < indices.size(); ++sample) {
    const PackedRow example = alone(indices[sample]);
    const std::size_t length = example.inputs.size();
    const detail::SharedPrefix prefix = shared(row, example);
    const std::size_t own = length - prefix.tokens.size();
    const std::size_t limit = 2 * own < length ? most : std::min(most, options_.row_tokens);
    if (cut.empty() || cut.back().samples.size() == options_.micro_batch ||
        row.inputs.size() + own > limit) {
      cut.push_back({.samples = {sample, sample}, .size = {}});
      row = example;
    } else {
      detail::add_example(row, example, prefix);
    }
    ++cut.back().samples.end;
    cut.back().size.inputs = row.inputs.size();
    cut.back().size.targets += examples_.size_of(indices[sample]).targets;
  }
  return cut;
}

LOCKSTEP_INLINE PackedRow ExampleSampler::pack(std::size_t step, Range samples) const {
  if (samples.begin > samples.end || samples.end > samples_in(step)) {
    detail::fail("cannot take examples ", samples.begin, " to ", samples.end, " of a step of ",
                 samples_in(step));
  }
  PackedRow row;
  for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
    const PackedRow example = alone(index_of(step, sample));
    detail::add_example(row, example, shared(row, example));
  }
  return row;
}

LOCKSTEP_INLINE std::size_t ExampleSampler::longest_unshared_row(
    const std::vector<std::size_t>& indices) const {
  std::size_t longest = 0;
  std::size_t tokens = 0;
  for (std::size_t sample = 0, first = 0; sample < indices.size(); ++sample) {
    const std::size_t inputs = examples_.size_of(indices[sample]).inputs;
    if (sample - first == options_.micro_batch || tokens + inputs > options_.row_tokens) {
      first = sample;
      tokens = 0;
    }
    tokens += inputs;
    longest = std::max(longest, tokens);
  }
  return longest;
}

LOCKSTEP_INLINE PackedRow ExampleSampler::alone(std::size_t index) const {
  Example example = examples_[index];
  const std::size_t inputs = examples_.size_of(index).inputs;
  PackedRow row{{}, std::vector<std::int32_t>(inputs), std::vector<std::int32_t>(inputs)};
  for (std::size_t offset = 0; offset < inputs; ++offset) {
    row.targets[offset] =
        example.trained[offset + 1] != 0 ? example.ids[offset + 1] : PackedRow::ignored;
    row.positions[offset] = static_cast<std::int32_t>(offset);
  }
  row.inputs = std::move(example.ids);
  row.inputs.resize(inputs);
  return row;
}

LOCKSTEP_INLINE detail::SharedPrefix ExampleSampler::shared(const PackedRow& row,
                                                            const PackedRow& example) const {
  return options_.share_prefixes ? detail::shared_prefix(row, example)
                                 : detail::SharedPrefix{{}, row.inputs.size()};
}

LOCKSTEP_INLINE std::size_t ExampleSampler::samples_in(std::size_t step) const {
  return std::min(options_.batch, examples_.size() - first_of(step));
}

LOCKSTEP_INLINE std::size_t ExampleSampler::index_of(std::size_t step, std::size_t sample) const {
  const Random epoch =
      Random(options_.seed).fork(detail::Purpose::shuffle).fork(step / steps_per_epoch());
  const std::size_t drawn = first_of(step) + sample;
  return options_.shuffle ? shuffled_index(drawn, examples_.size(), epoch) : drawn;
}

}  // namespace lockstep
