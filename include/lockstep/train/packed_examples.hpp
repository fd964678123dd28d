#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/data/packing.hpp"
#include "lockstep/train/batches.hpp"

namespace lockstep {

/// Examples as batches, for training or for validation. A micro-batch is one packed row, and weighs
/// as many tokens as count in it. So a step's loss is the mean over all its trained tokens, however
/// they are spread over micro-batches and ranks.
class PackedExamples final : public Batches {
 public:
  PackedExamples(Examples examples, const ExampleSampler::Options& options)
      : sampler_(std::move(examples), options) {}

  double steps_per_epoch() const override {
    return static_cast<double>(sampler_.steps_per_epoch());
  }

  std::vector<MicroBatch> micro_batches(std::size_t step) const override {
    std::vector<MicroBatch> parts;
    for (const ExampleSampler::Row& row : sampler_.rows(step)) {
      parts.push_back({row.samples.begin, row.samples.end, static_cast<double>(row.size.targets)});
    }
    return parts;
  }

  TokenBatch load(std::size_t step, const MicroBatch& part) const override {
    static_assert(PackedRow::ignored == ignored_index);
    const PackedRow row = sampler_.pack(step, {part.begin, part.end});
    const Shape shape{1, row.inputs.size()};
    return {Tensor(shape, row.inputs), Tensor(shape, row.targets), Tensor(shape, row.positions)};
  }

  std::size_t tokens(std::size_t step) const override {
    std::size_t count = 0;
    for (const ExampleSampler::Row& row : sampler_.rows(step)) {
      count += row.size.inputs;
    }
    return count;
  }

  std::string fingerprint() const override {
    const Examples& examples = sampler_.examples();
    return detail::concat(examples.size(), " examples with the hash ", examples.fingerprint());
  }

 private:
  ExampleSampler sampler_;
};

}  // namespace lockstep
