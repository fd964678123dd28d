#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/train/batches.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Tensor batch_loss(LanguageModel& model, const TokenBatch& batch) {
  return model.loss(batch.inputs, batch.targets, batch.positions);
}

/// Loads micro-batches without throwing. An exception on one rank would end the whole job at once,
/// and with it the steps that are not saved yet. So a rank whose data fails finishes the pass on a
/// stand-in, whose result nobody uses, and throws in `check`.
class BatchLoader {
 public:
  BatchLoader(const Batches& data, std::size_t step) : data_(data), step_(step) {}

  /// Ranks that share a model's layers work on the same micro-batches, so if one needs a stand-in,
  /// all do. They read them once beforehand to find out.
  void try_together(const std::vector<MicroBatch>& parts, const MeshGroups& groups) {
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const bool may_run =
          groups.teams != nullptr || index % groups.data->size() == groups.data->rank();
      if (may_run && parts[index].weight > 0) {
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

LOCKSTEP_INLINE LanguageModel& as_language_model(Module& model, std::string_view task) {
  auto* const found = dynamic_cast<LanguageModel*>(&model);
  if (found == nullptr) {
    detail::fail(task, " needs a LanguageModel. For any other module, write a Task");
  }
  return *found;
}

LOCKSTEP_INLINE TaskStep Batches::prepare(Module& model, const Ranks& /*ranks*/,
                                          std::size_t step) const {
  return step_with(model, step, [](LanguageModel& own, const TokenBatch& batch, Metrics&) {
    return detail::batch_loss(own, batch);
  });
}

LOCKSTEP_INLINE TaskStep Batches::step_with(Module& model, std::size_t step, Loss loss) const {
  LanguageModel* const language_model = &as_language_model(model, "a task of token batches");
  const std::vector<MicroBatch> parts = micro_batches(step);
  const auto loader = std::make_shared<detail::BatchLoader>(*this, step);
  const auto sharded = detail::shard_state_of(model.parameters().front());
  if (sharded && sharded->groups().divides_model()) {
    loader->try_together(parts, sharded->groups());
  }
  const auto of_part = [language_model, loader, loss = std::move(loss)](const MicroBatch& part,
                                                                        Metrics& metrics) {
    return loss(*language_model, loader->load(part), metrics);
  };
  return {.micro_batches = parts, .loss = of_part, .tokens = tokens(step), .check = [loader] {
            loader->check();
          }};
}

}  // namespace lockstep
