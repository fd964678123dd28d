#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void GroupSliceRanks::add(const Tensor& term, void* sum, bool first,
                                          bool in_reverse) const {
  const DType dtype = term.dtype();
  const std::vector<Range> bounds = chunk_bounds(term.numel(), size);
  const auto fold = [&](std::size_t, Range window, std::span<const void* const> terms) {
    for (std::size_t step = 0; step < size; ++step) {
      fold_term(terms[in_reverse ? size - 1 - step : step], element_at(sum, window.begin, dtype),
                dtype, window.size(), first && step == 0);
    }
  };
  if (dry_run() == planned_) {
    group_.exchange(std::array{Group::ScatterInput{Access::bytes(term), bounds}}, dtype, size,
                    default_window_bytes, fold,
                    in_reverse ? "the slices' gradients" : "the slices' outputs");
  }
}

LOCKSTEP_INLINE void GroupSliceRanks::share(void* sum, std::size_t count, DType dtype) const {
  const std::vector<Range> bounds = chunk_bounds(count, size);
  const std::array parts{
      Group::Gathered{element_at(sum, bounds[rank()].begin, dtype), sum, bounds}};
  if (dry_run() == planned_) {
    group_.all_gather(parts, dtype, "a sum of slices");
  }
}

LOCKSTEP_INLINE TensorParallel tensor_parallel(Group& group, std::size_t slices, Where where) {
  slices = slices == 0 ? group.size() : slices;
  group.agree_on("tensor parallelism",
                 concat("slices = ", slices, "\nseed = ", context().random.seed), where);
  // These ranks compute one micro-batch together, so they must draw the same dropout for it.
  std::array first{static_cast<std::int64_t>(group.job_rank())};
  group.all_reduce_control(first, Op::min, "tensor parallelism", where);
  context().micro_batch = static_cast<std::size_t>(first[0]) / group.size();
  return TensorParallel(slices, std::make_shared<GroupSliceRanks>(group));
}

}  // namespace lockstep::detail
