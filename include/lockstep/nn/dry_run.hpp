#pragma once

// In a dry run the real code runs on shapes, with no data. Every op makes the tensors and working
// space that it always does, but the ledger only counts them, kernels skip their loops, no
// parameter is initialised and no file is touched.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/core/cores.hpp"
#include "lockstep/nn/chain.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

/// While it exists, this thread runs dry on a new ledger, and `model` has no values or gradients.
/// Both are then as they were, even if the model has been sharded and trained meanwhile.
class DryRun {
 public:
  /// The thread gets the share of the cores that `launch` gives each of `thread_ranks`.
  DryRun(Module& model, std::size_t thread_ranks) {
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

  /// Runs `work` with everything as it was before the dry run, so that another can use the model.
  /// `work` must not throw.
  void pause(const std::function<void()>& work) {
    std::for_each(kept_.swaps.rbegin(), kept_.swaps.rend(), [](const auto& swap) { swap(); });
    work();
    std::for_each(kept_.swaps.begin(), kept_.swaps.end(), [](const auto& swap) { swap(); });
  }

 private:
  /// Restores variables in reverse order, since one may have been kept twice.
  struct Kept {
    Kept() = default;
    Kept(const Kept&) = delete;
    Kept& operator=(const Kept&) = delete;
    ~Kept() {
      for (; !swaps.empty(); swaps.pop_back()) {
        swaps.back()();
      }
    }

    std::vector<std::function<void()>> swaps;  ///< Each exchanges a variable with its other value.
  };

  template <class T>
  void keep(T& variable) {
    kept_.swaps.emplace_back(
        [&variable, other = variable]() mutable { std::swap(variable, other); });
  }

  void set_aside(const Parameter& parameter) {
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

  /// Forward may write to a buffer, replace it, or take indices from it. So it gets a true copy.
  void set_aside_buffer(Tensor& buffer) {
    Values& values = Access::values(buffer);
    const auto copy = std::make_shared<Storage>(values.storage->bytes(), Category::activations,
                                                Lifetime::lasting, Contents::indices);
    std::memcpy(copy->acquire(), values.storage->data(), copy->bytes());
    keep(buffer);
    keep(values);
    values.storage = copy;
  }

  Kept kept_;
};

}  // namespace lockstep::detail
