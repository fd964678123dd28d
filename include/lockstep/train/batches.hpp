#pragma once

// Language modelling as a `Task`.

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/models/language_model.hpp"
#include "lockstep/train/task.hpp"

namespace lockstep {

/// One micro-batch, as integers of shape [batch, time].
struct TokenBatch {
  Tensor inputs;
  Tensor targets;
  Tensor positions{};  ///< If a row holds several examples, each token's place in its own.
};

/// For `Task::prepare`. If `model` is another module, the error says that `task` needs one.
LanguageModel& as_language_model(Module& model, std::string_view task);

namespace detail {

Tensor batch_loss(LanguageModel& model, const TokenBatch& batch);

}  // namespace detail

/// The task of predicting tokens. It has no state, so any rank can make any micro-batch of any
/// step, no data is sent, and thread ranks can share one. Steps count from 0.
class Batches : public Task {
 public:
  /// For validation, a micro-batch's weight must be the number of its targets that count. For
  /// training, any one multiple of that will do.
  virtual std::vector<MicroBatch> micro_batches(std::size_t step) const = 0;

  virtual TokenBatch load(std::size_t step, const MicroBatch& part) const = 0;

  /// How many tokens the model reads in a step, over all ranks. A shared one counts once.
  virtual std::size_t tokens(std::size_t step) const = 0;

  LOCKSTEP_INLINE TaskStep prepare(Module& model, const Ranks& ranks,
                                   std::size_t step) const override;

  using Loss = std::function<Tensor(LanguageModel&, const TokenBatch&, Metrics&)>;

  /// What `prepare` gives, with another `loss`: a mean over the targets that count.
  TaskStep step_with(Module& model, std::size_t step, Loss loss) const;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/batches.ipp"
#endif
