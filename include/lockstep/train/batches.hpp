#pragma once

// Language modelling as a `Task`.

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <vector>

#include "lockstep/dist/detail/registry.hpp"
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

namespace detail {

inline Tensor batch_loss(LanguageModel& model, const TokenBatch& batch) {
  return model.loss(batch.inputs, batch.targets, batch.positions);
}

}  // namespace detail

/// The task of predicting tokens. It has no state, so any rank can make any micro-batch of any
/// step, no data is sent, and thread ranks can share one. Steps count from 0.
class Batches : public Task {
 public:
  /// For validation, a micro-batch's weight must be the number of its targets that count. For
  /// training, any one multiple of that will do.
  virtual std::vector<MicroBatch> micro_batches(std::size_t step) const = 0;

  virtual TokenBatch load(std::size_t step, const MicroBatch& part) const = 0;

  /// How many tokens the model reads in a step, over all ranks.
  virtual std::size_t tokens(std::size_t step) const = 0;

  TaskStep prepare(Module& model, const Ranks& ranks, std::size_t step) const override;
};

namespace detail {

/// Loads micro-batches without throwing. An exception on one rank would end the whole job at once,
/// and with it the steps that are not saved yet. So a rank whose data fails finishes the pass on a
/// stand-in, whose result nobody uses, and throws in `check`.
class BatchLoader {
 public:
  BatchLoader(const Batches& data, std::size_t step) : data_(data), step_(step) {}

  /// Ranks that share a model's layers work on the same micro-batches, so if one needs a stand-in,
  /// all do. They read them once beforehand to find out.
  void try_together(const std::vector<MicroBatch>& parts, const MeshGroups& groups) {
    for (std::size_t index = groups.data->rank(); index < parts.size();
         index += groups.data->size()) {
      if (parts[index].weight > 0) {
        load(parts[index]);
      }
    }
    std::array<std::int64_t, 1> faults{fault_ ? 1 : 0};
    groups.all_reduce_over_model(faults, Op::max, "whether the data can be read", caller());
    stands_in_ = faults[0] != 0;
  }

  TokenBatch load(const MicroBatch& part) {
    try {
      if (!stands_in_) {
        return data_.load(step_, part);
      }
    } catch (const Error&) {
      fault_ = fault_ ? fault_ : std::current_exception();
    }
    const Tensor one_token = Tensor::zeros({1, 1}, DType::int32);
    return {one_token, one_token};
  }

  void check() const {
    if (fault_) {
      std::rethrow_exception(fault_);
    }
  }

 private:
  const Batches& data_;
  std::size_t step_;
  std::exception_ptr fault_;
  bool stands_in_ = false;  // For every micro-batch.
};

}  // namespace detail

inline TaskStep Batches::prepare(Module& model, const Ranks& /*ranks*/, std::size_t step) const {
  auto* const language_model = dynamic_cast<LanguageModel*>(&model);
  if (language_model == nullptr) {
    detail::fail("Batches of tokens need a LanguageModel. For any other module, write a Task");
  }
  const std::vector<MicroBatch> parts = micro_batches(step);
  const auto loader = std::make_shared<detail::BatchLoader>(*this, step);
  const auto sharded = detail::shard_state_of(model.parameters().front());
  if (sharded && sharded->groups().divides_model()) {
    loader->try_together(parts, sharded->groups());
  }
  const auto loss = [language_model, loader](const MicroBatch& part, Metrics& /*metrics*/) {
    return detail::batch_loss(*language_model, loader->load(part));
  };
  return {.micro_batches = parts, .loss = loss, .tokens = tokens(step), .check = [loader] {
            loader->check();
          }};
}

}  // namespace lockstep
