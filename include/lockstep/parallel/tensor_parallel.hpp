#pragma once

#include <cstddef>

#include "lockstep/comm/mesh.hpp"
#include "lockstep/core/inline.hpp"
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

  LOCKSTEP_INLINE void add(const Tensor& term, void* sum, bool first,
                           bool in_reverse) const override;
  LOCKSTEP_INLINE void share(void* sum, std::size_t count, DType dtype) const override;

 private:
  Group& group_;
  bool planned_ = dry_run();  // Real ranks must not communicate during a `footprint`.
};

TensorParallel tensor_parallel(Group& group, std::size_t slices, Where where = {});

}  // namespace detail

/// Shares `slices` among the ranks of `comm`, whose number must divide it. By default each has one.
template <class Backend>
TensorParallel tensor_parallel(Comm<Backend>& comm, std::size_t slices = 0,
                               detail::Where where = {}) {
  return detail::tensor_parallel(comm.group(), slices, where);
}

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/parallel/tensor_parallel.ipp"
#endif
