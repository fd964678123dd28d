#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/io/collective_io.hpp"
#include "lockstep/train/batches.hpp"

namespace lockstep::detail {

/// Data that could not be read, which every rank is told of at the same point.
class DataFault : public Error {
 public:
  using Error::Error;
};

/// Loads micro-batches without throwing. An exception on one rank would end the whole job at once,
/// and with it the steps that are not saved yet. So a rank whose data fails finishes the pass on a
/// stand-in, whose result nobody uses, and the ranks then vote.
class BatchLoader {
 public:
  BatchLoader(LanguageModel& model, const Batches& data, std::size_t step)
      : model_(model), data_(data), step_(step) {
    const std::shared_ptr<ShardState> sharded = shard_state_of(model.parameters().front());
    if (sharded && sharded->groups().divides_model()) {
      try_together(sharded->groups());
    }
  }

  Tensor loss(const MicroBatch& part) { return batch_loss(model_, load(part)); }

  bool failed() const { return fault_ != nullptr; }

  /// Every rank must call it, once they know that one has `failed`.
  [[noreturn]] void throw_on_all() const {
    const std::optional<std::string> cause =
        CollectiveIo(model_, "reporting a fault in the data").attempt([&] {
          if (fault_) {
            std::rethrow_exception(fault_);
          }
        });
    throw DataFault(cause.value_or("another rank could not read the data"));
  }

 private:
  /// Ranks that share a model's layers work on the same micro-batches, so if one needs a stand-in,
  /// all do. They read them once beforehand to find out.
  void try_together(const MeshGroups& groups) {
    const std::vector<MicroBatch> parts = data_.micro_batches(step_);
    for (std::size_t index = groups.data->rank(); index < parts.size();
         index += groups.data->size()) {
      if (parts[index].weight > 0) {
        load(parts[index]);
      }
    }
    std::array<std::int64_t, 1> faults{failed() ? 1 : 0};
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

  LanguageModel& model_;
  const Batches& data_;
  std::size_t step_;
  std::exception_ptr fault_;
  bool stands_in_ = false;  // For every micro-batch.
};

}  // namespace lockstep::detail
