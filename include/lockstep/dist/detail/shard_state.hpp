#pragma once

// One rank's side of a sharded model, at any stage. It only joins the parts: the weights, the
// reducer of their gradients, the scheduler that drives both, the buffers, and the channel to the
// other ranks. What an optimizer sees of them is in sharded_placement.hpp.

#include <cstddef>
#include <memory>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/buffers.hpp"
#include "lockstep/dist/detail/model_parts.hpp"
#include "lockstep/dist/detail/scheduler.hpp"
#include "lockstep/dist/detail/sharded_weights.hpp"

namespace lockstep::detail {

class ShardState {
 public:
  /// Use `shard_units`, which first checks that the ranks agree. `number` tells the models of one
  /// group apart.
  ShardState(const LightVector<UnitSpec>& specs, const MeshGroups& groups, Policy policy,
             const Granule& granule, std::size_t number, std::shared_ptr<LeftoverShards> leftovers);
  ShardState(const ShardState&) = delete;
  ShardState& operator=(const ShardState&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only undefined tensors throw, and it holds none.
  ~ShardState() { detach(); }

  Group& group() const { return channel_.group(); }
  const MeshGroups& groups() const { return channel_.groups(); }
  const Policy& policy() const { return policy_; }
  const ModelParts& parts() const { return *parts_; }
  ShardedWeights& weights() { return weights_; }
  Reducer& reducer() { return reducer_; }
  Channel& channel() { return channel_; }
  Scheduler& scheduler() { return scheduler_; }
  ReplicatedBuffers& buffers() { return buffers_; }
  Phase phase() const { return reducer_.phase(); }
  const LightVector<Named<Module*>>& modules() const { return modules_; }
  /// Brackets a call of the whole model.
  const std::shared_ptr<CallHook>& root_hook() const { return hooks_.front(); }
  std::shared_ptr<Disk> disk() const { return disk_; }
  bool attached() const { return leftovers_ != nullptr; }

  /// Makes the gradients final, after whatever rounds there have been since they were zeroed.
  void finish_gradients();

  /// Gives every rank the same buffers, with all the updates that are due.
  void synchronise_buffers();

  /// Ends a step that was written by hand: all ranks get the same gradients and buffers.
  void sync_grads();

  /// Gives every rank `range` of a parameter, at full precision.
  void assemble(const Parameter& parameter, Range range, void* out);

  /// An idle rank's part in what the busy ones are doing.
  void obey(const Command& command);

  /// Makes the parameters ordinary again, without communicating. Those that this rank does not have
  /// whole and at full precision will load from the shards that are left over.
  void detach();

 private:
  class Hook final : public CallHook {
   public:
    Hook(Scheduler& scheduler, std::size_t unit) : scheduler_(scheduler), unit_(unit) {}
    void enter() override { scheduler_.enter(unit_); }
    void leave() noexcept override { scheduler_.leave(unit_); }

   private:
    Scheduler& scheduler_;
    std::size_t unit_;
  };

  LightVector<UnitSpec> held(const LightVector<UnitSpec>& specs) const;

  /// Tells the scheduler when a unit's module is called, or its weights are read outside a call.
  void hook_units(const LightVector<UnitSpec>& specs);

  /// A layer that has been split is never called itself, so its slices stand for it.
  void hook_slices(const Module& layer);

  Policy policy_;
  std::shared_ptr<LeftoverShards> leftovers_;  // Null once detached.
  std::shared_ptr<Disk> disk_;
  Channel channel_;
  LightVector<Named<Module*>> modules_;
  ReplicatedBuffers buffers_;
  std::unique_ptr<ModelParts> parts_;
  ShardedWeights weights_;
  Reducer reducer_{weights_.units(), policy_, channel_, disk_};
  Scheduler scheduler_{weights_.units(), reducer_, policy_, channel_};
  LightVector<std::shared_ptr<CallHook>> hooks_;  // By unit.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/shard_state.ipp"
#endif
