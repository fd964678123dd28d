#pragma once

// Only a layer's output crosses to the next pipeline stage. A tensor that a layer keeps for the
// loss function would never reach the last stage, and would drop out of the loss.
//
// The graph's own references to a pass's nodes do not change between forward and backward, and are
// gone after it. So any other reference shows either as a count that changes, or as a survivor.

#include <memory>
#include <vector>

#include "lockstep/autograd/graph.hpp"

namespace lockstep::detail {

class KeptTensors {
 public:
  /// Call after a forward pass that made `nodes`.
  void watch(const std::vector<std::weak_ptr<Node>>& nodes) {
    for (auto newest = nodes.rbegin(); newest != nodes.rend(); ++newest) {
      if (const long references = newest->use_count(); references > 0) {
        watched_.push_back({*newest, references, newest->lock()->shape});
      }
    }
  }

  void check(bool after_backward) const {
    for (const Watched& entry : watched_) {
      if (entry.node.use_count() != (after_backward ? 0 : entry.references)) {
        fail(
            "a layer before the last pipeline stage keeps a tensor of shape ",
            describe(entry.shape),
            " that needs a gradient, but only its output reaches the loss on the last stage. Call ",
            "add_side_loss in the layer, or keep a detach() if the loss does not use it");
      }
    }
  }

 private:
  struct Watched {
    std::weak_ptr<Node> node;
    long references;
    Shape shape;
  };

  std::vector<Watched> watched_;
};

}  // namespace lockstep::detail
