#pragma once

// Examples are packed into one row, with no padding, and a prefix that several have appears once.
// Each token's position in its own example goes with it, and tells a model what it may attend to.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/data/batches.hpp"
#include "lockstep/data/examples.hpp"

namespace lockstep {

/// What `LanguageModel::loss` takes. All the lists have the same length.
struct PackedRow {
  static constexpr std::int32_t ignored = -100;  ///< The target of a token that the loss ignores.

  std::vector<std::int32_t> inputs;
  std::vector<std::int32_t> targets;
  std::vector<std::int32_t> positions;
  /// The example that each target belongs to, counted from the row's first.
  std::vector<std::int32_t> examples{};
};

/// Groups examples into steps, and packs each step's into rows. Like `BatchSampler` it has no
/// state, so any rank can make any row. An epoch visits each example once, and its last step may
/// have fewer.
class ExampleSampler {
 public:
  struct Options {
    std::size_t batch = 8;        ///< Examples per step, over all ranks.
    std::size_t micro_batch = 8;  ///< The most examples in a row.
    /// The most tokens in a row of several examples, after sharing. An example that is mostly
    /// shared may pass it, so that a long prefix is shared too. But sharing must not cost memory,
    /// so no row is over 5% longer than the step's longest would be without it.
    std::size_t row_tokens = 1024;
    std::uint64_t seed = 0;
    bool shuffle = true;  ///< Each epoch has a new order.
    /// Turn it off for a model in which tokens meet outside attention, as in a convolution.
    bool share_prefixes = true;
  };

  /// Some consecutive examples of a step, and the size of their row.
  struct Row {
    Range samples;
    Examples::Size size;
  };

  /// If there are `partners`, each example has the one of its index right after it, in the same
  /// row. The options and `Row::samples` then count such pairs.
  ExampleSampler(Examples examples, const Options& options, Examples partners = {});

  const Examples& examples() const { return examples_; }
  const Examples& partners() const { return partners_; }
  std::size_t steps_per_epoch() const { return (examples_.size() - 1) / options_.batch + 1; }

  /// Words that differ if the examples do.
  std::string fingerprint() const;

  /// Where a step's samples are in `examples()`.
  std::vector<std::size_t> indices(std::size_t step) const;

  /// How a step's examples are cut into rows, each of which is a micro-batch. Steps count from 0.
  std::vector<Row> rows(std::size_t step) const;

  PackedRow pack(std::size_t step, Range samples) const;

 private:
  std::size_t first_of(std::size_t step) const { return step % steps_per_epoch() * options_.batch; }

  std::size_t samples_in(std::size_t step) const;
  std::size_t index_of(std::size_t step, std::size_t sample) const;
  std::size_t longest_unshared_row(const std::vector<std::size_t>& lengths) const;

  /// The tokens that a sample takes in a row of its own.
  std::size_t length_of(std::size_t index) const;

  /// Adds a sample to `row`, which has so many `before` it.
  void add(PackedRow& row, std::size_t index, std::size_t before) const;

  Examples examples_;
  Examples partners_;
  Options options_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/packing.ipp"
#endif
