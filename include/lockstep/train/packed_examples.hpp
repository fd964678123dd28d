#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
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
  explicit PackedExamples(ExampleSampler sampler) : sampler_(std::move(sampler)) {}

  LOCKSTEP_INLINE double steps_per_epoch() const override;
  LOCKSTEP_INLINE std::vector<MicroBatch> micro_batches(std::size_t step) const override;
  LOCKSTEP_INLINE TokenBatch load(std::size_t step, const MicroBatch& part) const override;
  LOCKSTEP_INLINE std::size_t tokens(std::size_t step) const override;
  std::string fingerprint() const override { return sampler_.fingerprint(); }

 private:
  ExampleSampler sampler_;
};

/// The log-probability of each of the `count` examples in `row`: the sum over its targets, in
/// float64. It has a gradient, and its bits do not depend on what else is in the row.
Tensor example_log_probs(LanguageModel& model, const PackedRow& row, std::size_t count);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/packed_examples.ipp"
#endif
