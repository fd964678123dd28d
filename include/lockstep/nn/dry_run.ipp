#pragma once

#include <algorithm>
#include <cstring>
#include <iterator>
#include <memory>

#include "lockstep/core/cores.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/nn/chain.hpp"
#include "lockstep/nn/dry_run.hpp"
#include "lockstep/nn/side_loss.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE DryRun::DryRun(Module& model, std::size_t thread_ranks, Module* other)
    : parameters_(model.parameters()) {
  if (other != nullptr) {
    std::ranges::move(other->parameters(), std::back_inserter(parameters_));
  }
  Context dry = context();
  dry.ledger = std::make_shared<Ledger>();
  dry.timeline = nullptr;
  dry.dry_run = true;
  if (thread_ranks > 1) {
    dry.cores = std::max<std::size_t>(usable_cores() / thread_ranks, 1);
  }
  thread_.keep(context(), graph().observers, side_losses(), active());
  context() = std::move(dry);
  graph().observers.clear();
  side_losses() = nullptr;
  active() = this;
  Version start;
  start.bump();
  start_ = start.value();
  if (auto* chain = dynamic_cast<Chain*>(&model)) {
    of_modules_.keep(chain->pipeline_stage);
  }
  for (const Parameter& parameter : parameters_) {
    set_aside(parameter);
  }
  for (Module* const root : {&model, other}) {
    for (const Named<Module*>& module :
         root != nullptr ? named_modules(*root) : LightVector<Named<Module*>>{}) {
      known_.insert(module.value);
      set_aside(*module.value, of_modules_);
    }
  }
}

LOCKSTEP_INLINE void DryRun::pause(const std::function<void()>& work) {
  const auto run = [](const std::function<void()>& swap) { swap(); };
  const auto swap_parameters = [&] {
    for (const std::size_t number : in_use_) {
      of_parameters_.swaps[number]();
    }
    std::for_each(of_nodes_.swaps.begin(), of_nodes_.swaps.end(), run);
  };
  std::for_each(of_modules_.swaps.rbegin(), of_modules_.swaps.rend(), run);
  swap_parameters();
  work();
  swap_parameters();
  std::for_each(of_modules_.swaps.begin(), of_modules_.swaps.end(), run);
}

LOCKSTEP_INLINE void DryRun::park(const std::function<bool(const Parameter&)>& unused) {
  unpark();
  for (const std::size_t number : std::exchange(in_use_, {})) {
    (unused(parameters_[number]) ? parked_ : in_use_).push_back(number);
  }
  for (const std::size_t number : parked_) {
    parked_nodes_.insert(Access::node(parameters_[number]).get());
    of_parameters_.swaps[number]();
  }
}

LOCKSTEP_INLINE void DryRun::unpark() {
  parked_nodes_ = {};
  for (const std::size_t number : std::exchange(parked_, {})) {
    of_parameters_.swaps[number]();
    in_use_.push_back(number);
  }
}

LOCKSTEP_INLINE void DryRun::Kept::restore_after(std::size_t count) {
  for (; swaps.size() > count; swaps.pop_back()) {
    swaps.back()();
  }
}

LOCKSTEP_INLINE void DryRun::reach(const std::shared_ptr<Node>& node) {
  if (!node->leaf && node->version >= start_) {
    return;
  }
  if (parked_nodes_.contains(node.get())) {
    unpark();
  }
  if (!known_.insert(node.get())) {
    return;
  }
  reached_.push_back(node);
  if (node->leaf) {
    of_nodes_.keep(node->pending, *node->leaf);
    *node->leaf = Leaf();
  } else {  // Backward stops here, since it would free the history.
    of_nodes_.keep(node->pending, node->inputs, node->backward, node->recompute);
    node->inputs.clear();
    node->backward = [](const Tensor& /*gradient*/, Gradients& /*inputs*/) {};
  }
  node->pending = {};
}

LOCKSTEP_INLINE void DryRun::call(Module& module, FunctionRef<> body) {
  if (known_.contains(&module)) {
    body();
    return;
  }
  // The loss may have made this module, so nothing can refer to it after the call.
  const auto restore = [count = of_modules_.swaps.size()](Kept* kept) {
    kept->restore_after(count);
  };
  const std::unique_ptr<Kept, decltype(restore)> guard(&of_modules_, restore);
  for (const Named<Module*>& inner : named_modules(module)) {
    if (!known_.contains(inner.value)) {
      if (!ModuleAccess::hook(*inner.value).expired()) {
        fail("the loss calls a model that is already sharded. Call footprint and plan before ",
             "sharding it, or on another copy, which takes no memory");
      }
      const Override uncounted(context().ledger, std::make_shared<Ledger>());
      set_aside(*inner.value, of_modules_);
    }
  }
  body();
}

LOCKSTEP_INLINE void DryRun::set_aside(const Parameter& parameter) {
  ParameterState& state = state_of(parameter);
  if (!state.owner.expired()) {
    fail("parameter ", parameter.name(), " is already sharded. Call footprint and plan before ",
         "sharding the model, or on another copy, which takes no memory");
  }
  Node& node = *Access::node(parameter);
  known_.insert(&node);
  in_use_.push_back(in_use_.size());
  of_parameters_.keep(Access::values(parameter), *node.leaf, node.pending, state.source,
                      state.slice, state.owner, state.rank_thread);
  Access::values(parameter).storage = nullptr;
  node.leaf->gradient = {};
  state.source.forget_loader();
}

LOCKSTEP_INLINE void DryRun::set_aside(Module& module, Kept& kept) {
  kept.keep(ModuleAccess::recompute(module), ModuleAccess::training(module),
            ModuleAccess::hook(module));
  for (Named<Tensor>& buffer : ModuleAccess::own_buffers(module)) {
    Values& values = Access::values(buffer.value);
    const auto copy = std::make_shared<Storage>(values.storage->bytes(), Category::activations,
                                                Lifetime::lasting, Contents::indices);
    std::memcpy(copy->acquire(), values.storage->data(), copy->bytes());
    kept.keep(buffer.value, values);
    values.storage = copy;
  }
}

}  // namespace lockstep::detail
