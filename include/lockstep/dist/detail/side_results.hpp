#pragma once

// Only a layer's output crosses to the next pipeline stage. Anything else that a layer keeps for
// the loss function, such as a penalty, never reaches the last stage, and would drop out of the
// loss.

#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/autograd/graph.hpp"

namespace lockstep::detail {

/// Watches the history that this thread records, for as long as it exists. Backward frees all of a
/// pass's history, so whatever is left after a step is held by a side result.
class SideResults {
 public:
  /// Keeps the list as short as the history that is still alive.
  void forget_freed() {
    std::erase_if(nodes_, [](const std::weak_ptr<Node>& node) { return node.expired(); });
  }

  void refuse_any(std::size_t stage) {
    forget_freed();
    if (const std::shared_ptr<Node> kept = nodes_.empty() ? nullptr : nodes_.back().lock()) {
      fail("a layer on pipeline stage ", stage, " keeps a tensor of shape ", describe(kept->shape),
           " that needs a gradient, but only its output reaches the loss on the last stage. Make ",
           "it part of the output, move the layer to the last stage, or keep a detach() if it is ",
           "only to be looked at");
    }
  }

 private:
  std::vector<std::weak_ptr<Node>> nodes_;
  Override<decltype(Graph::recorded)> watching_{graph().recorded, &nodes_};
};

}  // namespace lockstep::detail
