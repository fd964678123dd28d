#pragma once

// Only a layer's output crosses to the next pipeline stage. Anything else that a layer keeps for
// the loss function, such as a penalty, never reaches the last stage, and would drop out of the
// loss. Such a side result shows as history that stays alive though the output does not need it.

#include <cstddef>
#include <memory>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/autograd/graph.hpp"

namespace lockstep::detail {

class SideResults {
 public:
  using Nodes = std::vector<std::weak_ptr<Node>>;

  explicit SideResults(std::size_t stage) : stage_(stage) {}

  /// Where the nodes that the stage's layers record are to be listed.
  Nodes& this_pass() { return this_pass_; }

  /// Refuses any node of the pass that is alive, but is no part of the history of `output`.
  void end_forward(const Tensor& output) {
    const std::unordered_set<const Node*> needed = history_of(output);
    const Nodes pass = std::exchange(this_pass_, {});
    std::erase_if(in_flight_, [](const auto& node) { return node.expired(); });
    for (auto newest = pass.rbegin(); newest != pass.rend(); ++newest) {
      if (const std::shared_ptr<Node> node = newest->lock()) {
        if (!needed.contains(node.get())) {
          refuse(*node);
        }
        in_flight_.push_back(node);
      }
    }
  }

  /// Backward has freed all the history, except what something else holds.
  void end_step() {
    for (const std::weak_ptr<Node>& watched : std::exchange(in_flight_, {})) {
      if (const std::shared_ptr<Node> node = watched.lock()) {
        refuse(*node);
      }
    }
  }

 private:
  static std::unordered_set<const Node*> history_of(const Tensor& output) {
    std::unordered_set<const Node*> found;
    for (std::vector<const Node*> open{Access::node(output).get()}; !open.empty();) {
      const Node* node = open.back();
      open.pop_back();
      if (node != nullptr && found.insert(node).second) {
        for (const std::shared_ptr<Node>& input : node->inputs) {
          open.push_back(input.get());
        }
      }
    }
    return found;
  }

  [[noreturn]] void refuse(const Node& node) const {
    fail("a layer on pipeline stage ", stage_, " keeps a tensor of shape ", describe(node.shape),
         " that needs a gradient, but only its output reaches the loss on the last stage. Make ",
         "it part of the output, move the layer to the last stage, or keep a detach() if the ",
         "loss does not use it");
  }

  std::size_t stage_;
  Nodes this_pass_;
  Nodes in_flight_;  // Those of the passes whose backward may be still to come.
};

}  // namespace lockstep::detail
