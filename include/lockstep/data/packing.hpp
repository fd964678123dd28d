#pragma once

// Examples are packed end to end into one row, so there is no padding. Each token's position in its
// own example goes with it, which is how a model keeps them from attending to each other.

#include <cstddef>
#include <cstdint>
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

  ExampleSampler(Examples examples, const Options& options);

  const Examples& examples() const { return examples_; }
  std::size_t steps_per_epoch() const { return (examples_.size() - 1) / options_.batch + 1; }

  /// How a step's examples are cut into rows, each of which is a micro-batch. Steps count from 0.
  std::vector<Row> rows(std::size_t step) const;

  PackedRow pack(std::size_t step, Range samples) const;

 private:
  std::size_t first_of(std::size_t step) const { return step % steps_per_epoch() * options_.batch; }

  std::size_t samples_in(std::size_t step) const;
  std::size_t index_of(std::size_t step, std::size_t sample) const;

  Examples examples_;
  Options options_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/packing.ipp"
#endif
