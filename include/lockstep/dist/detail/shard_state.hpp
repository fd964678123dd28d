#pragma once

// One rank's side of a sharded model, at any stage. It only joins the parts: the weights, the
// reducer of their gradients, the scheduler that drives both, the buffers, and the channel to the
// other ranks. What an optimizer sees of them is in sharded_placement.hpp.

#include <cstddef>
#include <memory>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/buffers.hpp"
#include "lockstep/dist/detail/island_hooks.hpp"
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
  /// Null without islands.
  std::unique_ptr<IslandHooks>& islands() { return islands_; }
  const IslandHooks* islands() const { return islands_.get(); }
  Phase phase() const { return reducer_.phase(); }
  const LightVector<Named<Module*>>& modules() const { return modules_; }
  /// Runs before and after a call of the whole model.
  const std::shared_ptr<CallHook>& root_hook() const { return hooks_.front(); }
  std::shared_ptr<Disk> disk() const { return disk_; }
  bool attached() const { return leftovers_ != nullptr; }

  /// Completes the reduction of the gradients, over all rounds since they were zeroed.
  void finish_gradients();

  /// Applies the queued buffer updates, and gives every rank the same buffers.
  void synchronise_buffers();

  /// Ends a step that calls `backward` itself, without `accumulate`: all ranks get the same
  /// gradients and buffers.
  void sync_grads();

  /// Gives every rank `range` of a parameter, at full precision.
  void assemble(const Parameter& parameter, Range range, void* out);

  /// On an idle rank: joins the collective that the busy ranks have announced.
  void run_command(const Command& command);

  /// Makes the parameters ordinary again, without communicating. A parameter that is not whole and
  /// at full precision here is all-gathered when next read; see leftover_shards.hpp.
  void detach();

 private:
  class Hook final : public CallHook {
   public:
    Hook(Scheduler& scheduler, std::size_t unit) : scheduler_(scheduler), unit_(unit) {}
    void enter() override { scheduler_.enter(unit_); }
    void leave() noexcept override { scheduler_.leave(unit_); }
    void choose(std::span<const std::shared_ptr<CallHook>> hooks,
                std::span<std::int64_t> called) override {
      scheduler_.agree_on_calls(called);
      for (std::size_t index = 0; index < hooks.size(); ++index) {
        scheduler_.expect(static_cast<const Hook&>(*hooks[index]).unit_, called[index] != 0);
      }
    }

   private:
    Scheduler& scheduler_;
    std::size_t unit_;
  };

  /// `specs` without the parameters of other pipeline stages and tensor ranks.
  LightVector<UnitSpec> held(const LightVector<UnitSpec>& specs) const;

  /// Tells the scheduler when a unit's module is called, or its weights are read outside a call.
  void hook_units(const LightVector<UnitSpec>& specs);

  /// Under tensor parallelism a layer's slices are called in its place, so they get its hook.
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
  std::unique_ptr<IslandHooks> islands_;
  std::shared_ptr<CommandServer> experts_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/shard_state.ipp"
#endif
