#pragma once

// In a dry run the real code runs on shapes, with no data. Every op makes the tensors and working
// space that it always does, but the ledger only counts them, kernels skip their loops, no
// parameter is initialised and no file is touched.

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

/// While it exists, this thread runs dry on a new ledger, and `model` has no values or gradients.
/// Both are then as they were, even if the model has been sharded and trained meanwhile.
class DryRun {
 public:
  /// The thread gets the share of the cores that `launch` gives each of `thread_ranks`.
  DryRun(Module& model, std::size_t thread_ranks);

  /// Runs `work` with everything as it was before the dry run, so that another can use the model.
  /// `work` must not throw.
  void pause(const std::function<void()>& work);

 private:
  /// Restores variables in reverse order, since one may have been kept twice.
  struct Kept {
    Kept() = default;
    Kept(const Kept&) = delete;
    Kept& operator=(const Kept&) = delete;
    ~Kept();

    std::vector<std::function<void()>> swaps;  ///< Each exchanges a variable with its other value.
  };

  template <class T>
  void keep(T& variable) {
    kept_.swaps.emplace_back(
        [&variable, other = variable]() mutable { std::swap(variable, other); });
  }

  void set_aside(const Parameter& parameter);

  /// Forward may write to a buffer, replace it, or take indices from it. So it gets a true copy.
  void set_aside_buffer(Tensor& buffer);

  Kept kept_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/dry_run.ipp"
#endif
