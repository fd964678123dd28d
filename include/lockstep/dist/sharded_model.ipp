#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/dist/detail/setup.hpp"
#include "lockstep/dist/sharded_model.hpp"

namespace lockstep {

LOCKSTEP_INLINE void ShardedModel::sync_grads(detail::Where where) {
  const detail::Caller caller(where);
  state().sync_grads();
}

LOCKSTEP_INLINE void ShardedModel::gather(detail::Where where) {
  const detail::Caller caller(where);
  state().weights().gather_root();
}

LOCKSTEP_INLINE Tensor ShardedModel::weights(const Parameter& parameter,
                                             detail::Where where) const {
  const detail::Caller caller(where);
  return detail::whole_copy(parameter);
}

LOCKSTEP_INLINE MemoryBytes ShardedModel::memory_bytes() const {
  MemoryBytes total;
  state();  // Refuses a model that is no longer sharded.
  placement_->count(parameters(), total);
  return total;
}

LOCKSTEP_INLINE void ShardedModel::unshard(detail::Where where) {
  const detail::Caller caller(where);
  detail::Registry::of(*state().groups().all).unshard(state());
}

LOCKSTEP_INLINE ShardedModel::ShardedModel(const detail::Policy& policy, Module& model,
                                           const detail::MeshGroups& ranks, detail::Where where)
    : model_(model) {
  add_module("", std::shared_ptr<Module>(std::shared_ptr<Module>(), &model));  // Not owned.
  const detail::Caller caller(where);
  placement_ = detail::shard_units(detail::find_units(model), ranks, policy);
}

LOCKSTEP_INLINE detail::ShardState& ShardedModel::state() const {
  if (!placement_->shard_state()->attached()) {
    detail::fail("this model is no longer sharded, since unshard() was called or its ranks have ",
                 "ended. Use it as an ordinary model, or shard it again");
  }
  return *placement_->shard_state();
}

LOCKSTEP_INLINE ShardedModel shard(Module& model, const detail::MeshGroups& ranks,
                                   const Sharding& sharding, detail::Where where) {
  return ShardedModel(model, ranks, sharding, where);
}

}  // namespace lockstep
