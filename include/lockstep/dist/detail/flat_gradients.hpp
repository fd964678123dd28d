#pragma once

// The gradients of one flat buffer, in up to three places:
//
//   unreduced  one micro-batch's whole gradient, from the layer's backward until it is reduced
//   sum        this rank's chunk, added over the step's micro-batches in their order
//   whole      stages 0 and 1 only: the mean, on every rank. At stage 0, `sum` is a part of it.
//
// In hybrid sharding, several replicas own the same chunk. Reducing within each group and then
// across groups would change the order of the sum. So the chunk is split again: each replica sums
// one part of it over all data-parallel ranks, and the replicas all-gather their parts at the end
// of the step.
//
// With one rank there is nothing to send, so backward writes a step's first gradient into `sum`.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/comm/group.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/gradient_scale.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/dist/detail/mesh_groups.hpp"
#include "lockstep/dist/detail/policy.hpp"
#include "lockstep/kernels/exact_sum.hpp"

namespace lockstep::detail {

class FlatGradients {
 public:
  /// The state of one parameter's gradient.
  struct State {
    bool used = false;       ///< Backward reached it on this rank or, after the step, on any.
    bool holds_sum = false;  ///< If false, `sum` is stale and will be overwritten.
  };

  /// While this exists, backward writes the parameters' gradients into `unreduced`.
  FlatGradients(const Layout& layout, const Policy& policy, const GradientScale& scale,
                const MeshGroups& groups, const std::shared_ptr<Disk>& disk);
  FlatGradients(const FlatGradients&) = delete;
  FlatGradients& operator=(const FlatGradients&) = delete;
  ~FlatGradients();

  const Layout& layout() const { return layout_; }
  LightVector<State>& states() { return states_; }

  bool any_used() const;

  /// Starts a step whose scale is `next`. A gradient that was not zeroed keeps accumulating, as in
  /// PyTorch, so it is rescaled here, with the same rounding as on one thread.
  void carry_over(const GradientScale& next);

  /// This rank's input to the reduce-scatter: its micro-batch's gradient. A parameter that backward
  /// did not reach gets -0, the one number whose addition changes no bit.
  Group::ScatterInput scatter_input();
  /// The input of a rank that has no micro-batch in this round.
  Group::ScatterInput empty_scatter_input() const { return {nullptr, parts_}; }

  void release_unreduced();

  /// The reduction of the reduce-scatter. Adds the ranks' `copies` of `window` to the sum in rank
  /// order, which is the order of one thread's loop over the micro-batches. Two more jobs are done
  /// while the result is in the cache: at stage 0 the `last` round divides it to get the mean, and
  /// if `squares` is given, the mean's squares are added to it for the gradient norm.
  void add_to_sum(Range window, std::span<const void* const> copies, bool last, ExactSum* squares);

  /// Call when all of a round's windows have been added.
  void mark_summed(bool last);

  /// Hybrid sharding: all-gathers the parts of this chunk's sum among its `replicas`.
  void all_gather_sum(Group& replicas, const std::string& label, Where where) const;

  /// Stages 0 and 1: puts this rank's chunk of the mean in `whole`, ready for an all-gather.
  Group::Gathered averaged_chunks();

  /// Stages 0 and 1: lets `grad()` show the mean.
  void expose() const;

  /// Adds the squares of this rank's part of one parameter's mean gradient, times `clip`.
  void add_norm_squares(std::size_t index, double clip, ExactSum& squares) const;

  /// Points `piece` at this rank's shard of one parameter's gradient, and sets its scale factors.
  void attach(std::size_t index, Piece& piece) const;

  /// The elements of one parameter whose gradients this rank sums, and where that sum is.
  Range summed_range(std::size_t index) const { return within(summed_, segment(index)); }
  Address sum_of(std::size_t index) const {
    return sum_at(std::clamp(segment(index).begin, summed_.begin, summed_.end));
  }

  void zero(std::size_t index);
  void count(MemoryBytes& total) const;

 private:
  using ThreadSquares = LightVector<ExactDigits>;

  /// The memory that backward writes the next gradient into.
  const std::shared_ptr<Storage>& destination();

  bool averages_in_place() const { return !chunk_sum_ && whole_is_mean(); }

  double to_mean() const { return sum_is_mean_ ? 1 : scale_.to_mean(); }

  /// False only for 16-bit gradients at stage 0. The optimizer reads those from `whole`, so they
  /// keep their loss scale there, lest they underflow.
  bool whole_is_mean() const { return chunk_sum_ || type_ == policy_.compute; }

  Range segment(std::size_t index) const { return layout_.segments[index].range; }
  Range own_part(std::size_t index) const { return overlap(chunk_, segment(index)); }

  Address sum_at(std::size_t index) const;

  /// Visits the elements `range` of the sum on the rank's threads, whether it is in memory or on
  /// disk.
  void each_window(Range range, bool reads, bool writes,
                   FunctionRef<Range, std::byte*, PoolTask> visit) const;

  /// Adds to `squares` the square of each `sum[i] * factor * clip`.
  void add_squares(const std::byte* sum, std::size_t count, double factor, double clip,
                   PoolTask task, ThreadSquares& squares) const;

  const Layout& layout_;
  const Policy& policy_;
  const GradientScale& scale_;
  DType type_;
  Range chunk_;
  std::vector<Range> parts_;  // By data-parallel rank: the elements that it sums.
  Range summed_;              // This rank's part.
  std::shared_ptr<Storage> unreduced_;
  std::shared_ptr<Storage> destination_;  // Null between a reduction and the next backward.
  Buffer chunk_sum_;                      // `sum`. Empty at stage 0.
  Buffer whole_;
  bool carries_;              // Teams' sums are added up, so only the first may keep an old one.
  bool sum_is_mean_ = false;  // Stage 0 divides the sum in place.
  LightVector<State> states_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/flat_gradients.ipp"
#endif
