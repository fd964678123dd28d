#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/dist/micro_batch.hpp"
#include "lockstep/models/language_model.hpp"

namespace lockstep {

/// One micro-batch, as integers of shape [batch, time].
struct TokenBatch {
  Tensor inputs;
  Tensor targets;
  Tensor positions{};  ///< If a row holds several examples, each token's place in its own.
};

inline Tensor batch_loss(LanguageModel& model, const TokenBatch& batch) {
  return model.loss(batch.inputs, batch.targets, batch.positions);
}

/// What a model is trained or validated on. It has no state, so any rank can make any micro-batch
/// of any step, no data is sent, and thread ranks can share one. Steps count from 0.
class Batches {
 public:
  virtual ~Batches() = default;

  /// The steps that read the data once. Validation takes that many, rounded up.
  virtual double steps_per_epoch() const = 0;

  /// For validation, a micro-batch's weight must be the number of its targets that count. For
  /// training, any one multiple of that will do.
  virtual std::vector<MicroBatch> micro_batches(std::size_t step) const = 0;

  virtual TokenBatch load(std::size_t step, const MicroBatch& part) const = 0;

  /// How many tokens the model reads in a step, over all ranks.
  virtual std::size_t tokens(std::size_t step) const = 0;

  /// Words that differ if the data does, which ranks and resumed runs compare.
  virtual std::string fingerprint() const = 0;
};

}  // namespace lockstep
