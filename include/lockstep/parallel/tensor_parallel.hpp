#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/comm/mesh.hpp"
#include "lockstep/nn/split_layers.hpp"

namespace lockstep {
namespace detail {

/// A sum over slices as an all-reduce in two halves: a reduce-scatter for each round, into the
/// running sum, and one all-gather at the end.
class GroupSliceRanks final : public SliceRanks {
 public:
  explicit GroupSliceRanks(Group& ranks)
      : SliceRanks(ranks.size(), ranks.size() > 1 ? &ranks : nullptr), group_(ranks) {}

  std::size_t rank() const override { return group_.rank(); }

  void add(const Tensor& term, void* sum, bool first, bool in_reverse) const override {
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

  void share(void* sum, std::size_t count, DType dtype) const override {
    const std::vector<Range> bounds = chunk_bounds(count, size);
    const std::array parts{
        Group::Gathered{element_at(sum, bounds[rank()].begin, dtype), sum, bounds}};
    if (dry_run() == planned_) {
      group_.all_gather(parts, dtype, "a sum of slices");
    }
  }

 private:
  Group& group_;
  bool planned_ = dry_run();  // Real ranks must not communicate during a `footprint`.
};

inline TensorParallel tensor_parallel(Group& group, std::size_t slices, Where where = {}) {
  slices = slices == 0 ? group.size() : slices;
  group.agree_on("tensor parallelism",
                 concat("slices = ", slices, "\nseed = ", context().random.seed), where);
  // These ranks compute one micro-batch together, so they must draw the same dropout for it.
  std::array first{static_cast<std::int64_t>(group.job_rank())};
  group.all_reduce_control(first, Op::min, "tensor parallelism", where);
  context().micro_batch = static_cast<std::size_t>(first[0]) / group.size();
  return TensorParallel(slices, std::make_shared<GroupSliceRanks>(group));
}

}  // namespace detail

/// Shares `slices` among the ranks of `comm`, whose number must divide it. By default each has one.
template <class Backend>
TensorParallel tensor_parallel(Comm<Backend>& comm, std::size_t slices = 0,
                               detail::Where where = {}) {
  return detail::tensor_parallel(comm.group(), slices, where);
}

}  // namespace lockstep
