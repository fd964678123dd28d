#pragma once

// Attention's tasks; `simd/attention.inc` has the arithmetic. However the work is cut, each element
// of a result is summed by one task and in one order, so the cut may follow the number of threads.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

/// The cost of the forward pass, in the units of `work_grain`.
constexpr std::size_t attention_cost(const AttentionShape& shape) {
  return shape.batch * shape.heads * (shape.queries + 16) * shape.keys * (shape.head_size + 32) /
         16;
}

/// `log_totals` is [batch, heads, queries]. It may be null if there will be no backward.
template <class T>
void attention_forward(const AttentionShape& shape, const Qkv<const T>& input, HeadRows<T> output,
                       T* log_totals, const ScoreMask<T>& mask = {}) {
  const AttentionForward<T> attention{shape, input, mask, output, log_totals};
  const std::size_t blocks = shape.batch * shape.heads * shape.head_blocks();
  const std::size_t cost = attention_cost(shape);
  const std::size_t threads = threads_for(cost);
  // Each task packs its keys and values, so there are only enough to even out the threads' loads.
  const std::size_t pieces = shape.batch * shape.heads % threads == 0 ? threads : 6 * threads;
  const std::size_t tasks = std::min(blocks, pieces);
  parallel_for({.name = "attention",
                .tasks = tasks,
                .cost = cost,
                .scratch_bytes = AttentionSpace(shape, shape.keys).forward() * sizeof(T)},
               [&](PoolTask task) {
                 kernels<T>().attend(attention, chunk_at(blocks, tasks, task.index),
                                     task.scratch<T>());
               });
}

/// Backward needs five GEMMs if one task has a whole group of heads. It needs seven if dQ and dK
/// are separate tasks, since each recomputes P and dS. So a group is split only where threads would
/// otherwise be idle.
std::vector<AttentionPart> attention_parts(const AttentionShape& shape, std::size_t threads);

/// Overwrites the three gradients.
template <class T>
void attention_backward(const AttentionShape& shape, const Qkv<const T>& input,
                        HeadRows<const T> output, const T* log_totals,
                        HeadRows<const T> output_grad, const Qkv<T>& input_grad,
                        const ScoreMask<T>& mask = {}) {
  const AttentionGradient<T> attention{shape,      input,       mask,      output,
                                       log_totals, output_grad, input_grad};
  const std::size_t cost = 2 * attention_cost(shape);
  const std::vector<AttentionPart> parts = attention_parts(shape, threads_for(cost));
  parallel_for({.name = "attention backward",
                .tasks = parts.size(),
                .cost = cost,
                .scratch_bytes = AttentionSpace::of_backward(shape).backward() * sizeof(T)},
               [&](PoolTask task) {
                 kernels<T>().attend_backward(attention, parts[task.index], task.scratch<T>());
               });
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/kernels/attention.ipp"
#endif
