#pragma once

// A sharded model as an optimizer sees it: which piece of each parameter is this rank's, what the
// gradients' norm is, and what must happen before and after the update. `ShardedModel` and
// the optimizers made on it keep this alive, and it owns the rest.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/shard_state.hpp"

namespace lockstep::detail {

class ShardedPlacement final : public Placement {
 public:
  /// Takes the arguments of `ShardState`.
  ShardedPlacement(const LightVector<UnitSpec>& specs, const MeshGroups& groups,
                   const Policy& policy, const Granule& granule, std::size_t number,
                   std::shared_ptr<LeftoverShards> leftovers)
      : state_(specs, groups, policy, granule, number, std::move(leftovers)) {}

  ShardState* shard_state() override { return &state_; }
  LocalSteps* local_steps() override {
    return state_.islands() ? state_.islands()->local_steps() : nullptr;
  }
  std::shared_ptr<Disk> disk() const override { return state_.disk(); }

  LOCKSTEP_INLINE void zero_grad(const Parameter& parameter) override;

  /// Accepts an optimizer. Moves any shard boundary that is not a multiple of its `granule`.
  LOCKSTEP_INLINE bool admit(const Parameters& parameters, const Granule& granule) override;

  LOCKSTEP_INLINE Piece piece(const Parameter& parameter) override;
  LOCKSTEP_INLINE ExactSum grad_squares(const Parameters& parameters) override;
  LOCKSTEP_INLINE void clip(const Parameters& parameters, double factor) override;
  LOCKSTEP_INLINE bool begin_update(const Parameters& parameters,
                                    const std::string& settings) override;

  /// Stages 1 and 2 end with an all-gather of the updated chunks. It takes the first layers first,
  /// so with overlap the next forward pass starts while the later ones are still on their way.
  LOCKSTEP_INLINE void end_update(const Parameters& parameters) override;

  LOCKSTEP_INLINE void set_weights(const std::function<void()>& write) override;
  LOCKSTEP_INLINE bool assign(const Parameter& parameter, const Tensor& values) override;

  void gather() override { weights_.gather_root(); }

  LOCKSTEP_INLINE void assemble(const Parameter& parameter, Range range, void* out) override;

  /// Tensor-parallel ranks all compute the same loss, so only a slice's holder needs its gradient.
  LOCKSTEP_INLINE bool forms_gradient(const Parameter& parameter) const override;

  /// Counts the whole model, whichever of its parameters the optimizer has.
  LOCKSTEP_INLINE void count(const Parameters& parameters, MemoryBytes& total) const override;

  LOCKSTEP_INLINE void sum_across(std::span<std::int64_t> values) override;
  LOCKSTEP_INLINE void max_across(std::span<std::int64_t> values) override;
  LOCKSTEP_INLINE LossScale* loss_scale() override;

 private:
  Parameters held(Parameters parameters) const;

  /// Learns which of `parameters` have a gradient, wherever they are held.
  void find_gradients(const Parameters& parameters);

  bool has_gradient(const Parameter& parameter);
  void require_gradients();

  /// The sum over all ranks of the squares of these parameters' mean gradients.
  ExactSum squares(const Parameters& parameters, bool clipped);

  /// The same over this rank's data-parallel group, for the parameters that it `counts`.
  ExactSum squares_held(const Parameters& parameters, bool clipped);

  /// Lists, for the ranks to compare, what the user may have done on this rank alone: zeroed a
  /// gradient or, at stage 0, written to a weight or a gradient.
  std::string describe_local_changes(const Parameters& parameters);

  void align_shards(Unit& unit, Flat& flat);

  ShardState state_;
  const Policy& policy_ = state_.policy();
  const MeshGroups& groups_ = state_.groups();
  const ModelParts& parts_ = state_.parts();
  ShardedWeights& weights_ = state_.weights();
  Reducer& reducer_ = state_.reducer();
  PointerSet with_gradient_;  // The parameters that have one on any rank, in this update.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/sharded_placement.ipp"
#endif
