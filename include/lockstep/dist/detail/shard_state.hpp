#pragma once

// One rank's side of a sharded model, at any stage. It only joins the parts: the weights, the
// reducer of their gradients, the scheduler that drives both, the buffers, and the channel to the
// other ranks. What an optimizer sees of them is in sharded_placement.hpp.

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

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
             const Granule& granule, std::size_t number, std::shared_ptr<LeftoverShards> leftovers)
      : policy_(std::move(policy)),
        leftovers_(std::move(leftovers)),
        disk_(policy_.offloads() ? std::make_shared<Disk>(policy_.options.offload) : nullptr),
        channel_(groups, number, policy_.overlaps(groups.all->remote())),
        modules_(specs.front().module != nullptr ? named_modules(*specs.front().module)
                                                 : LightVector<Named<Module*>>{}),
        buffers_(modules_, *groups.data, *groups.all),
        parts_(groups.divides_model() ? groups.divide(specs, groups, policy_)
                                      : std::make_unique<ModelParts>(specs, groups)),
        weights_(held(specs), policy_, channel_, *parts_, granule, disk_) {
    hook_units(held(specs));
    reducer_.follow_freezing();
    weights_.take_initial_weights();
  }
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
  void finish_gradients() {
    if (phase() == Phase::reduced) {
      return;
    }
    if (phase() == Phase::zeroed || reducer_.postponed()) {
      scheduler_.reduce_without_backward(scheduler_.round_of_all(true));
    }
    channel_.finish_posted();
    reducer_.finish();
    scheduler_.log().end_step();
  }

  /// Gives every rank the same buffers, with all the updates that are due.
  void synchronise_buffers() {
    buffers_.synchronise();
    parts_->share_buffers();
  }

  /// Ends a step that was written by hand: all ranks get the same gradients and buffers.
  void sync_grads() {
    if (phase() != Phase::reduced) {
      finish_gradients();
      buffers_.synchronise();
    }
  }

  /// Gives every rank `range` of a parameter, at full precision.
  void assemble(const Parameter& parameter, Range range, void* out) {
    const bool in_step = buffer_queue().in_step;
    if (in_step) {
      parts_->require_on_this_stage(parameter);
      channel_.send({.kind = Command::Kind::assemble,
                     .subject = parts_->index_of(parameter),
                     .range = range});
    }
    if (parts_->holds(parameter)) {
      weights_.home_of(parameter).unit->wait();
    }
    weights_.assembler_of(parameter, in_step)(range, out, "a copy of " + parameter.name());
  }

  /// An idle rank's part in what the busy ones are doing.
  void obey(const Command& command) {
    if (command.kind != Command::Kind::assemble) {
      scheduler_.obey(command);
      return;
    }
    const Parameter& parameter = parts_->parameters().at(command.subject);
    const Scratch<std::byte> unused(command.range.size() * size_of(parameter.dtype()));
    assemble(parameter, command.range, unused.data());
  }

  /// Makes the parameters ordinary again, without communicating. Those that this rank does not have
  /// whole and at full precision will load from the shards that are left over.
  void detach() {
    if (!attached()) {
      return;
    }
    reducer_.abandon();
    channel_.abandon_posted();
    scheduler_.detach();
    buffers_.detach();
    hooks_.clear();
    for (const Parameter& parameter : parts_->parameters()) {
      const std::lock_guard lock(state_of(parameter).mutex);
      state_of(parameter).owner.reset();
      state_of(parameter).rank_thread = {};
      Access::values(parameter).sharded = false;
    }
    weights_.leave_to(*leftovers_, disk_);
    parts_->detach();
    leftovers_ = nullptr;
  }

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

  LightVector<UnitSpec> held(const LightVector<UnitSpec>& specs) const {
    return units_with(specs, [&](const Parameter& one) { return parts_->holds(one); });
  }

  /// Tells the scheduler when a unit's module is called, or its weights are read outside a call.
  void hook_units(const LightVector<UnitSpec>& specs) {
    for (std::size_t number = 0; number < specs.size(); ++number) {
      hooks_.push_back(std::make_shared<Hook>(scheduler_, number));
      if (Module* module = specs[number].module) {
        ModuleAccess::hook(*module) = hooks_.back();
        hook_slices(*module);
      }
      weights_.units()[number].each_parameter([&](const Parameter& parameter) {
        Access::values(parameter).fetch = [this, number] { scheduler_.fetch(number); };
      });
    }
  }

  /// A layer that has been split is never called itself, so its slices stand for it.
  void hook_slices(const Module& layer) {
    for (const auto& child : ModuleAccess::children(layer)) {
      const auto& own = ModuleAccess::own_parameters(*child.value);
      if (!own.empty() && own.front().value.defined() && state_of(own.front().value).slice) {
        ModuleAccess::hook(*child.value) = hooks_.back();
      }
    }
  }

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
