#pragma once

#include <algorithm>
#include <cstring>
#include <memory>

#include "lockstep/core/cores.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/nn/chain.hpp"
#include "lockstep/nn/dry_run.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE DryRun::DryRun(Module& model, std::size_t thread_ranks) {
  Context dry = context();
  dry.ledger = std::make_shared<Ledger>();
  dry.timeline = nullptr;
  dry.dry_run = true;
  if (thread_ranks > 1) {
    dry.cores = std::max<std::size_t>(usable_cores() / thread_ranks, 1);
  }
  keep(context());
  context() = std::move(dry);
  keep(graph().observers);
  graph().observers.clear();
  if (auto* chain = dynamic_cast<Chain*>(&model)) {
    keep(chain->pipeline_stage);
  }
  for (const Parameter& parameter : model.parameters()) {
    set_aside(parameter);
  }
  for (const Named<Module*>& module : named_modules(model)) {
    keep(ModuleAccess::recompute(*module.value));
    keep(ModuleAccess::training(*module.value));
    keep(ModuleAccess::hook(*module.value));
    for (Named<Tensor>& buffer : ModuleAccess::own_buffers(*module.value)) {
      set_aside_buffer(buffer.value);
    }
  }
}

LOCKSTEP_INLINE void DryRun::pause(const std::function<void()>& work) {
  std::for_each(kept_.swaps.rbegin(), kept_.swaps.rend(), [](const auto& swap) { swap(); });
  work();
  std::for_each(kept_.swaps.begin(), kept_.swaps.end(), [](const auto& swap) { swap(); });
}

LOCKSTEP_INLINE DryRun::Kept::~Kept() {
  for (; !swaps.empty(); swaps.pop_back()) {
    swaps.back()();
  }
}

LOCKSTEP_INLINE void DryRun::set_aside(const Parameter& parameter) {
  ParameterState& state = state_of(parameter);
  if (!state.owner.expired()) {
    fail("parameter ", parameter.name(), " is already sharded. Call footprint and plan before ",
         "sharding the model, or on another copy, which takes no memory");
  }
  keep(Access::values(parameter));
  keep(leaf_of(parameter));
  keep(Access::node(parameter)->pending);
  keep(state.source);
  keep(state.slice);
  keep(state.owner);
  keep(state.rank_thread);
  Access::values(parameter).storage = nullptr;
  leaf_of(parameter).gradient = {};
  state.source.forget_loader();
}

LOCKSTEP_INLINE void DryRun::set_aside_buffer(Tensor& buffer) {
  Values& values = Access::values(buffer);
  const auto copy = std::make_shared<Storage>(values.storage->bytes(), Category::activations,
                                              Lifetime::lasting, Contents::indices);
  std::memcpy(copy->acquire(), values.storage->data(), copy->bytes());
  keep(buffer);
  keep(values);
  values.storage = copy;
}

}  // namespace lockstep::detail
