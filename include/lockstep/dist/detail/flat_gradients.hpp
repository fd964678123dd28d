#pragma once

// The gradients of one flat buffer, in up to three places:
//
//   unreduced  one micro-batch's whole gradient, from the layer's backward until it is reduced
//   sum        this rank's chunk, added over the step's micro-batches in their order
//   whole      stages 0 and 1 only: the mean, on every rank. At stage 0, `sum` is a part of it.
//
// In hybrid sharding, several replicas have the same chunk. Adding within each group and then
// across them would change the order, so the chunk is cut again: each replica adds up one part,
// from every data-parallel rank, and at the end of the step they share their parts.
//
// A lone rank has nothing to send, so it forms a step's first gradient in `sum` itself.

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
  /// One parameter's.
  struct State {
    bool used = false;       ///< By this rank's backward; once the step is reduced, by any rank's.
    bool holds_sum = false;  ///< Otherwise the next fold overwrites what is there.
  };

  /// Has backward form the parameters' gradients in `unreduced`, for as long as this exists.
  FlatGradients(const Layout& layout, const Policy& policy, const GradientScale& scale,
                const MeshGroups& groups, const std::shared_ptr<Disk>& disk);
  FlatGradients(const FlatGradients&) = delete;
  FlatGradients& operator=(const FlatGradients&) = delete;
  ~FlatGradients();

  const Layout& layout() const { return layout_; }
  LightVector<State>& states() { return states_; }

  bool any_used() const;

  /// Starts a step that will have the factors `next`. A gradient that was not zeroed stays in the
  /// sum, and is rounded just as one thread's would be.
  void carry_over(const GradientScale& next);

  /// Completes the micro-batch's gradient, for the reduce-scatter. A parameter that backward did
  /// not reach gets -0, the one number whose addition changes no bit.
  Group::ScatterInput offer();
  Group::ScatterInput offer_nothing() const { return {nullptr, parts_}; }

  void release_unreduced();

  /// Adds the ranks' `copies` of `window` to the sum, one after the other: the same left fold as
  /// one thread's loop over the micro-batches. While the result is in the cache, the `last` round
  /// of stage 0 turns it into the mean, and the mean's squares are added to `squares` if it is
  /// given.
  void fold(Range window, std::span<const void* const> copies, bool last, ExactSum* squares);

  /// Follows the `fold` of a round's last window.
  void mark_folded(bool last);

  /// Gives the `replicas` of this chunk each other's parts of the sum.
  void share_sum(Group& replicas, const std::string& label, Where where) const;

  /// Stages 0 and 1: puts this rank's chunk of the mean in `whole`, ready for an all-gather.
  Group::Gathered averaged_chunks();

  /// Stages 0 and 1: lets `grad()` show the mean.
  void expose() const;

  /// Adds the squares of this rank's part of one parameter's mean gradient, times `clip`.
  void measure(std::size_t index, double clip, ExactSum& squares) const;

  /// Adds one parameter's gradient to the `piece` of it that this rank steps.
  void attach(std::size_t index, Piece& piece) const;

  void zero(std::size_t index);
  void count(MemoryBytes& total) const;

 private:
  using ThreadSquares = LightVector<ExactDigits>;

  /// Where backward forms the gradient that is to be reduced next.
  const std::shared_ptr<Storage>& destination();

  bool averages_in_place() const { return !chunk_sum_ && whole_is_mean(); }

  double to_mean() const { return sum_is_mean_ ? 1 : scale_.to_mean(); }

  /// At stage 0 the optimizer reads `whole`, so 16-bit gradients stay scaled there.
  bool whole_is_mean() const { return chunk_sum_ || type_ == policy_.compute; }

  Range own_part(std::size_t index) const { return overlap(chunk_, layout_.segments[index].range); }

  Address sum_at(std::size_t index) const;

  /// Visits the elements `range` of the sum on the rank's threads, whether it is in memory or on
  /// disk.
  void each_window(Range range, bool reads, bool writes,
                   FunctionRef<Range, std::byte*, PoolTask> visit) const;

  /// Of a window of the sum, times `factor` and then `clip`.
  void add_squares(const std::byte* sum, std::size_t count, double factor, double clip,
                   PoolTask task, ThreadSquares& squares) const;

  const Layout& layout_;
  const Policy& policy_;
  const GradientScale& scale_;
  DType type_;
  Range chunk_;
  std::vector<Range> parts_;
  Range summed_;  // This rank's among `parts_`.
  std::shared_ptr<Storage> unreduced_;
  std::shared_ptr<Storage> destination_;  // Null between a reduction and the next backward.
  Buffer chunk_sum_;
  Buffer whole_;
  bool sum_is_mean_ = false;  // Stage 0 turns the sum into the mean where it lies.
  LightVector<State> states_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/flat_gradients.ipp"
#endif
