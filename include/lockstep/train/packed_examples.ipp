#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/train/packed_examples.hpp"

namespace lockstep {

LOCKSTEP_INLINE double PackedExamples::steps_per_epoch() const {
  return static_cast<double>(sampler_.steps_per_epoch());
}

LOCKSTEP_INLINE std::vector<MicroBatch> PackedExamples::micro_batches(std::size_t step) const {
  std::vector<MicroBatch> parts;
  for (const ExampleSampler::Row& row : sampler_.rows(step)) {
    parts.push_back({row.samples.begin, row.samples.end, static_cast<double>(row.size.targets)});
  }
  return parts;
}

LOCKSTEP_INLINE TokenBatch PackedExamples::load(std::size_t step, const MicroBatch& part) const {
  static_assert(PackedRow::ignored == ignored_index);
  const PackedRow row = sampler_.pack(step, {part.begin, part.end});
  const Shape shape{1, row.inputs.size()};
  return {Tensor(shape, row.inputs), Tensor(shape, row.targets), Tensor(shape, row.positions)};
}

LOCKSTEP_INLINE std::size_t PackedExamples::tokens(std::size_t step) const {
  std::size_t count = 0;
  for (const ExampleSampler::Row& row : sampler_.rows(step)) {
    count += row.size.inputs;
  }
  return count;
}

LOCKSTEP_INLINE Tensor example_log_probs(LanguageModel& model, const PackedRow& row,
                                         std::size_t count) {
  const Shape shape{1, row.inputs.size()};
  const Tensor owners =
      detail::checked_indices("example_log_probs", "example", Tensor(shape, row.examples), count);
  const Tensor each = model.log_probs(Tensor(shape, row.inputs), Tensor(shape, row.targets),
                                      Tensor(shape, row.positions));
  const Tensor wide = each.detach().copy(DType::float64);
  std::vector<double> sums(count);
  for (std::size_t token = 0; token < row.examples.size(); ++token) {
    sums[static_cast<std::size_t>(row.examples[token])] += wide.values<double>()[token];
  }
  return record(Tensor({count}, sums), {each},
                [owners, count, dtype = each.dtype()](const Tensor& gradient, Gradients& inputs) {
                  const Tensor spread = embedding(owners, reshape(gradient, {count, 1}));
                  inputs.add(0, reshape(spread, owners.shape()).copy(dtype));
                });
}

}  // namespace lockstep
