#pragma once

// A loss may reach parameters, histories and modules that are no part of the model. Each is shown
// to the thread's dry run before it is changed, so that it can be left as it was.

#include <memory>

#include "lockstep/autograd/graph.hpp"
#include "lockstep/core/light/function.hpp"

namespace lockstep {

class Module;

namespace detail {

class DryScope {
 public:
  virtual ~DryScope() = default;

  /// Null unless this thread is in a dry run.
  static DryScope*& active() {
    thread_local DryScope* scope = nullptr;
    return scope;
  }

  /// Backward is about to go through `node`.
  virtual void reach(const std::shared_ptr<Node>& node) = 0;

  /// Runs `body`, which is a call of `module`.
  virtual void call(Module& module, FunctionRef<> body) = 0;
};

}  // namespace detail
}  // namespace lockstep
