#pragma once

#include <mutex>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/shard_state.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ShardState::ShardState(const LightVector<UnitSpec>& specs, const MeshGroups& groups,
                                       Policy policy, const Granule& granule, std::size_t number,
                                       std::shared_ptr<LeftoverShards> leftovers)
    : policy_(std::move(policy)),
      leftovers_(std::move(leftovers)),
      disk_(policy_.offloads() ? std::make_shared<Disk>(policy_.options.offload) : nullptr),
      channel_(groups, number,
               policy_.overlaps(groups.all->remote() &&
                                (groups.teams == nullptr || groups.data->size() > 1))),
      modules_(specs.front().module != nullptr ? named_modules(*specs.front().module)
                                               : LightVector<Named<Module*>>{}),
      buffers_(modules_, groups.all_data(), *groups.all),
      parts_(groups.divides_model() ? groups.divide(specs, groups, policy_)
                                    : std::make_unique<ModelParts>(specs, groups)),
      weights_(held(specs), policy_, channel_, *parts_, granule, disk_) {
  hook_units(held(specs));
  reducer_.update_trainable();
  weights_.take_initial_weights();
  if (policy_.options.islands != 0) {
    islands_ = policy_.options.islands.make(*this);
  }
  if (const ExpertOwner experts = divided_experts(specs); experts.ranks > 1) {
    experts_ = experts.connect(*this, experts.ranks);
  }
}

LOCKSTEP_INLINE void ShardState::finish_gradients() {
  if (phase() == Phase::reduced) {
    return;
  }
  if (phase() == Phase::zeroed) {
    scheduler_.reduce_without_backward(scheduler_.round_of_all(!islands_));
  }
  channel_.finish_posted();
  if (islands_) {
    islands_->finish_gradients();
  }
  reducer_.finish();
  scheduler_.log().end_step();
}

LOCKSTEP_INLINE void ShardState::synchronise_buffers() {
  buffers_.synchronise();
  parts_->share_buffers();
}

LOCKSTEP_INLINE void ShardState::sync_grads() {
  if (phase() != Phase::reduced) {
    finish_gradients();
    buffers_.synchronise();
  }
}

LOCKSTEP_INLINE void ShardState::assemble(const Parameter& parameter, Range range, void* out) {
  const bool in_step = buffer_queue().in_step;
  if (in_step) {
    parts_->require_on_this_stage(parameter);
    channel_.send(
        {.kind = Command::Kind::assemble, .subject = parts_->index_of(parameter), .range = range});
  }
  if (parts_->holds(parameter)) {
    weights_.home_of(parameter).unit->wait();
  }
  weights_.assembler_of(parameter, in_step)(range, out, "a copy of " + parameter.name());
}

LOCKSTEP_INLINE void ShardState::run_command(const Command& command) {
  if (command.kind == Command::Kind::serve) {
    experts_->run_command(command);
    return;
  }
  if (command.kind != Command::Kind::assemble) {
    scheduler_.run_command(command);
    return;
  }
  const Parameter& parameter = parts_->parameters().at(command.subject);
  const Scratch<std::byte> unused(command.range.size() * size_of(parameter.dtype()));
  assemble(parameter, command.range, unused.data());
}

LOCKSTEP_INLINE void ShardState::detach() {
  if (!attached()) {
    return;
  }
  reducer_.abandon();
  channel_.abandon_posted();
  scheduler_.detach();
  buffers_.detach();
  hooks_.clear();
  islands_ = nullptr;
  experts_ = nullptr;
  for (const Parameter& parameter : parts_->parameters()) {
    const std::lock_guard lock(state_of(parameter).mutex);
    state_of(parameter).owner.reset();
    state_of(parameter).rank_thread = {};
    Access::values(parameter).sharded = false;
  }
  weights_.release_to(*leftovers_, disk_);
  parts_->detach();
  leftovers_ = nullptr;
}

LOCKSTEP_INLINE LightVector<UnitSpec> ShardState::held(const LightVector<UnitSpec>& specs) const {
  return units_with(specs, [&](const Parameter& one) { return parts_->holds(one); });
}

LOCKSTEP_INLINE void ShardState::hook_units(const LightVector<UnitSpec>& specs) {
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

LOCKSTEP_INLINE void ShardState::hook_slices(const Module& layer) {
  for (const auto& child : ModuleAccess::children(layer)) {
    const auto& own = ModuleAccess::own_parameters(*child.value);
    if (!own.empty() && own.front().value.defined() && state_of(own.front().value).slice) {
      ModuleAccess::hook(*child.value) = hooks_.back();
    }
  }
}

}  // namespace lockstep::detail
