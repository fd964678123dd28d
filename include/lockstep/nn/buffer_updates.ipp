#pragma once

#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/unfused.hpp"
#include "lockstep/nn/buffer_updates.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE void BufferUpdate::apply() const {
  std::vector<double> values = buffer.to_vector();
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = unfused(keep * values[index]) + term[index];
  }
  convert(values.data(), DType::float64, Access::bytes(buffer), buffer.dtype(), values.size());
  Access::values(buffer).version.bump();
}

LOCKSTEP_INLINE BufferQueue& buffer_queue() {
  thread_local BufferQueue mine;
  return mine;
}

}  // namespace detail

LOCKSTEP_INLINE void update_buffer(const Tensor& buffer, const Tensor& value, double keep,
                                   double weight) {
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
