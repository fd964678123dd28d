#pragma once

// In a dry run the real code runs on shapes, with no data. Every op makes the tensors and working
// space that it always does, but the ledger only counts them, kernels skip their loops, no
// parameter is initialised and no file is touched.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/dry_scope.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

/// While it exists, this thread runs dry on a new ledger, and `model` has no values or gradients.
/// Both are then as they were, even if the model has been sharded and trained meanwhile. So are the
/// other modules that were called, and the other parameters and histories that backward reached.
class DryRun final : DryScope {
 public:
  /// The thread gets the share of the cores that `launch` gives each of `thread_ranks`. An
  /// `other` model is treated as a part of `model`.
  DryRun(Module& model, std::size_t thread_ranks, Module* other = nullptr);

  const std::vector<Parameter>& parameters() const { return parameters_; }

  /// Runs `work` with everything as it was before the dry run, so that another thread's can use
  /// the model. `work` must not throw.
  void pause(const std::function<void()>& work);

  /// Leaves the parameters that are `unused` as they were before the dry run, until `unpark`. A
  /// pause then takes time only for the rest.
  void park(const std::function<bool(const Parameter&)>& unused);
  void unpark();

 private:
  /// Restores variables in reverse order, since one may have been kept twice.
  struct Kept {
    Kept() = default;
    Kept(const Kept&) = delete;
    Kept& operator=(const Kept&) = delete;
    ~Kept() { restore_after(0); }

    template <class... T>
    void keep(T&... variables) {
      swaps.emplace_back([&variables..., ... others = variables]() mutable {
        using std::swap;
        (swap(variables, others), ...);
      });
    }

    void restore_after(std::size_t count);

    std::vector<std::function<void()>> swaps;  ///< Each exchanges variables with their others.
  };

  LOCKSTEP_INLINE void reach(const std::shared_ptr<Node>& node) override;
  LOCKSTEP_INLINE void call(Module& module, FunctionRef<> body) override;

  void set_aside(const Parameter& parameter);

  /// Forward may write to a buffer, replace it, or take indices from it. So it gets a true copy.
  static void set_aside(Module& module, Kept& kept);

  std::vector<Parameter> parameters_;
  std::vector<std::shared_ptr<Node>> reached_;  // So that they outlive their swaps.
  PointerSet known_;                            // The model's modules and nodes, and `reached_`.
  std::vector<std::size_t> in_use_;             // The parameters that are not parked.
  std::vector<std::size_t> parked_;
  PointerSet parked_nodes_;
  std::uint64_t start_ = 0;  // Nodes that were recorded before the dry run have older versions.
  Kept thread_;
  Kept of_parameters_;  // One swap for each.
  Kept of_nodes_;
  Kept of_modules_;  // The model's, and then those of the other modules that are being called.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/dry_run.ipp"
#endif
