#pragma once

// Examples are packed end to end into one row, so there is no padding. Each token's position in its
// own example goes with it, which is how a model keeps them from attending to each other.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/data/batches.hpp"
#include "lockstep/data/examples.hpp"

namespace lockstep {

/// What `LanguageModel::loss` takes. All three have the same length.
struct PackedRow {
  static constexpr std::int32_t ignored = -100;  ///< The target of a token that the loss ignores.

  std::vector<std::int32_t> inputs;
  std::vector<std::int32_t> targets;
  std::vector<std::int32_t> positions;
};

/// Groups examples into steps, and packs each step's into rows. Like `BatchSampler` it has no
/// state, so any rank can make any row. An epoch visits each example once, and its last step may
/// have fewer.
class ExampleSampler {
 public:
  struct Options {
    std::size_t batch = 8;          ///< Examples per step, over all ranks.
    std::size_t micro_batch = 8;    ///< The most examples in a row.
    std::size_t row_tokens = 1024;  ///< The most tokens in a row of several examples.
    std::uint64_t seed = 0;
    bool shuffle = true;  ///< Each epoch has a new order.
  };

  /// Some consecutive examples of a step, and their sizes added up.
  struct Row {
    Range samples;
    Examples::Size size;
  };

  ExampleSampler(Examples examples, const Options& options)
      : examples_(std::move(examples)), options_(options) {
    if (examples_.empty() || options.batch == 0 || options.micro_batch == 0) {
      detail::fail("cannot take batches of ", options.batch, " and micro-batches of ",
                   options.micro_batch, " from the ", examples_.size(), " examples of ",
                   examples_.name(), ": each must be at least 1");
    }
  }

  const Examples& examples() const { return examples_; }
  std::size_t steps_per_epoch() const { return (examples_.size() - 1) / options_.batch + 1; }

  /// How a step's examples are cut into rows, each of which is a micro-batch. Steps count from 0.
  std::vector<Row> rows(std::size_t step) const {
    std::vector<Row> cut;
    for (std::size_t sample = 0; sample < samples_in(step); ++sample) {
      const Examples::Size size = examples_.size_of(index_of(step, sample));
      if (cut.empty() || cut.back().samples.size() == options_.micro_batch ||
          cut.back().size.inputs + size.inputs > options_.row_tokens) {
        cut.push_back({.samples = {sample, sample}, .size = {}});
      }
      ++cut.back().samples.end;
      cut.back().size.inputs += size.inputs;
      cut.back().size.targets += size.targets;
    }
    return cut;
  }

  PackedRow pack(std::size_t step, Range samples) const {
    if (samples.begin > samples.end || samples.end > samples_in(step)) {
      detail::fail("cannot take examples ", samples.begin, " to ", samples.end, " of a step of ",
                   samples_in(step));
    }
    PackedRow row;
    for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
      const std::size_t index = index_of(step, sample);
      const Example example = examples_[index];
      const std::size_t inputs = examples_.size_of(index).inputs;
      for (std::size_t offset = 0; offset < inputs; ++offset) {
        row.inputs.push_back(example.ids[offset]);
        row.targets.push_back(example.trained[offset + 1] != 0 ? example.ids[offset + 1]
                                                               : PackedRow::ignored);
        row.positions.push_back(static_cast<std::int32_t>(offset));
      }
    }
    return row;
  }

 private:
  std::size_t first_of(std::size_t step) const { return step % steps_per_epoch() * options_.batch; }

  std::size_t samples_in(std::size_t step) const {
    return std::min(options_.batch, examples_.size() - first_of(step));
  }

  std::size_t index_of(std::size_t step, std::size_t sample) const {
    const Random epoch =
        Random(options_.seed).fork(detail::Purpose::shuffle).fork(step / steps_per_epoch());
    const std::size_t drawn = first_of(step) + sample;
    return options_.shuffle ? shuffled_index(drawn, examples_.size(), epoch) : drawn;
  }

  Examples examples_;
  Options options_;
};

}  // namespace lockstep
