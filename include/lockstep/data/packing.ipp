#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/packing.hpp"
#include "lockstep/data/shared_prefix.hpp"

namespace lockstep {

namespace detail {

/// A row of one example, which is to be the `number`th in another.
inline PackedRow row_of(const Examples& examples, std::size_t index, std::size_t number) {
  Example example = examples[index];
  const std::size_t inputs = examples.size_of(index).inputs;
  PackedRow row{{},
                std::vector<std::int32_t>(inputs),
                std::vector<std::int32_t>(inputs),
                std::vector(inputs, static_cast<std::int32_t>(number))};
  for (std::size_t offset = 0; offset < inputs; ++offset) {
    row.targets[offset] =
        example.trained[offset + 1] != 0 ? example.ids[offset + 1] : PackedRow::ignored;
    row.positions[offset] = static_cast<std::int32_t>(offset);
  }
  row.inputs = std::move(example.ids);
  row.inputs.resize(inputs);
  return row;
}

}  // namespace detail

LOCKSTEP_INLINE ExampleSampler::ExampleSampler(Examples examples, const Options& options,
                                               Examples partners)
    : examples_(std::move(examples)), partners_(std::move(partners)), options_(options) {
  if (examples_.empty() || options.batch == 0 || options.micro_batch == 0) {
    detail::fail("cannot take batches of ", options.batch, " and micro-batches of ",
                 options.micro_batch, " from the ", examples_.size(), " examples of ",
                 examples_.name(), ": each must be at least 1");
  }
  if (!partners_.empty() && partners_.size() != examples_.size()) {
    detail::fail("cannot pair ", examples_.size(), " examples with ", partners_.size());
  }
}

LOCKSTEP_INLINE std::string ExampleSampler::fingerprint() const {
  return detail::concat(
      examples_.size(), " examples with the hash ", examples_.fingerprint(),
      partners_.empty() ? "" : detail::concat(", paired with ", partners_.fingerprint()));
}

LOCKSTEP_INLINE std::vector<std::size_t> ExampleSampler::indices(std::size_t step) const {
  std::vector<std::size_t> all(samples_in(step));
  for (std::size_t sample = 0; sample < all.size(); ++sample) {
    all[sample] = index_of(step, sample);
  }
  return all;
}

LOCKSTEP_INLINE std::vector<ExampleSampler::Row> ExampleSampler::rows(std::size_t step) const {
  const std::vector<std::size_t> all = indices(step);
  std::vector<std::size_t> lengths(all.size());
  std::transform(all.begin(), all.end(), lengths.begin(),
                 [this](std::size_t index) { return length_of(index); });
  const std::size_t most = longest_unshared_row(lengths) * 21 / 20;
  std::vector<Row> cut;
  PackedRow row;
  for (std::size_t sample = 0; sample < all.size(); ++sample) {
    const std::size_t before = row.inputs.size();
    add(row, all[sample], 0);
    const std::size_t own = row.inputs.size() - before;
    const std::size_t limit =
        2 * own < lengths[sample] ? most : std::min(most, options_.row_tokens);
    if (cut.empty() || cut.back().samples.size() == options_.micro_batch ||
        row.inputs.size() > limit) {
      cut.push_back({.samples = {sample, sample}, .size = {}});
      row = {};
      add(row, all[sample], 0);
    }
    ++cut.back().samples.end;
    cut.back().size.inputs = row.inputs.size();
    cut.back().size.targets += examples_.size_of(all[sample]).targets +
                               (partners_.empty() ? 0 : partners_.size_of(all[sample]).targets);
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
    add(row, index_of(step, sample), sample - samples.begin);
  }
  return row;
}

LOCKSTEP_INLINE std::size_t ExampleSampler::longest_unshared_row(
    const std::vector<std::size_t>& lengths) const {
  std::size_t longest = 0;
  std::size_t tokens = 0;
  for (std::size_t sample = 0, first = 0; sample < lengths.size(); ++sample) {
    if (sample - first == options_.micro_batch || tokens + lengths[sample] > options_.row_tokens) {
      first = sample;
      tokens = 0;
    }
    tokens += lengths[sample];
    longest = std::max(longest, tokens);
  }
  return longest;
}

LOCKSTEP_INLINE std::size_t ExampleSampler::length_of(std::size_t index) const {
  if (partners_.empty()) {
    return examples_.size_of(index).inputs;
  }
  PackedRow pair;
  add(pair, index, 0);
  return pair.inputs.size();
}

LOCKSTEP_INLINE void ExampleSampler::add(PackedRow& row, std::size_t index,
                                         std::size_t before) const {
  const std::size_t members = partners_.empty() ? 1 : 2;
  for (std::size_t member = 0; member < members; ++member) {
    const PackedRow example =
        detail::row_of(member == 0 ? examples_ : partners_, index, members * before + member);
    detail::add_example(row, example,
                        options_.share_prefixes ? detail::shared_prefix(row, example)
                                                : detail::SharedPrefix{{}, row.inputs.size()});
  }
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
