#pragma once

// Running statistics. Ranks run a step's micro-batches at the same time, so each update is written
// down, and when the step ends every rank applies them all in the order of the micro-batches.

#include <cstddef>
#include <utility>
#include <vector>

#include "lockstep/autograd/graph.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/kernels/math.hpp"

namespace lockstep {
namespace detail {

/// `buffer = keep * buffer + term`
struct BufferUpdate {
  Tensor buffer;
  std::size_t micro_batch = 0;
  double keep = 1;
  std::vector<double> term;

  void apply() const {
    std::vector<double> values = buffer.to_vector();
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] = unfused(keep * values[index]) + term[index];
    }
    convert(values.data(), DType::float64, Access::bytes(buffer), buffer.dtype(), values.size());
    Access::values(buffer).version.bump();
  }
};

/// The updates that one thread has yet to apply.
struct BufferQueue {
  LightVector<BufferUpdate> updates;
  bool in_step = false;  ///< Inside `accumulate` or `evaluate`, where every update waits.
};

inline BufferQueue& buffer_queue() {
  thread_local BufferQueue mine;
  return mine;
}

}  // namespace detail

/// Sets `buffer` to `keep * buffer + weight * value`, as for a running mean or a count. Inside
/// `accumulate`, and in a sharded model, that happens when the step ends: on every rank, for all
/// micro-batches in their order. A recomputed forward pass does not repeat it.
inline void update_buffer(const Tensor& buffer, const Tensor& value, double keep, double weight) {
  if (buffer.shape() != value.shape()) {
    detail::fail("update_buffer: the buffer has shape ", detail::describe(buffer.shape()),
                 ", but the value has ", detail::describe(value.shape()));
  }
  if (detail::graph().replaying || detail::dry_run()) {
    return;
  }
  detail::BufferUpdate update{buffer, detail::context().micro_batch, keep, value.to_vector()};
  for (double& term : update.term) {
    term = detail::unfused(term * weight);
  }
  detail::BufferQueue& queue = detail::buffer_queue();
  const void* const ranks_queue = detail::Access::values(buffer).update_queue;
  if (ranks_queue != nullptr && ranks_queue != &queue) {
    detail::fail("update_buffer: this buffer is a sharded model's, so update it on its rank's own ",
                 "thread");
  }
  if (ranks_queue != nullptr || queue.in_step) {
    queue.updates.push_back(std::move(update));
  } else {
    update.apply();
  }
}

}  // namespace lockstep
