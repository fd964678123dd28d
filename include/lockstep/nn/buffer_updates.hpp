#pragma once

// Running statistics. Ranks run a step's micro-batches at the same time, so each update is written
// down, and when the step ends every rank applies them all in the order of the micro-batches.

#include <cstddef>
#include <vector>

#include "lockstep/autograd/graph.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep {
namespace detail {

/// `buffer = keep * buffer + term`
struct BufferUpdate {
  Tensor buffer;
  std::size_t micro_batch = 0;
  double keep = 1;
  std::vector<double> term;

  void apply() const;
};

/// The updates that one thread has yet to apply.
struct BufferQueue {
  LightVector<BufferUpdate> updates;
  bool in_step = false;  ///< Inside `accumulate` or `evaluate`, where every update waits.
};

BufferQueue& buffer_queue();

}  // namespace detail

/// Sets `buffer` to `keep * buffer + weight * value`, as for a running mean or a count. Inside
/// `accumulate`, and in a sharded model, that happens when the step ends: on every rank, for all
/// micro-batches in their order. A recomputed forward pass does not repeat it.
///
/// Writing to a buffer directly also works, but then the ranks must run forward one at a time, and
/// the loss function may be called twice.
void update_buffer(const Tensor& buffer, const Tensor& value, double keep, double weight);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/buffer_updates.ipp"
#endif
