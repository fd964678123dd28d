#pragma once

#include <unordered_set>
#include <vector>

#include "lockstep/autograd/history.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void walk_history(const Tensor& result,
                                  const std::function<bool(std::shared_ptr<Node>&)>& visit) {
  std::shared_ptr<Node> last = result.requires_grad() ? Access::node(result) : nullptr;
  std::vector<std::shared_ptr<Node>*> waiting{&last};
  std::unordered_set<const Node*> entered;
  while (!waiting.empty()) {
    std::shared_ptr<Node>& node = *waiting.back();
    waiting.pop_back();
    if (node && visit(node) && node && entered.insert(node.get()).second) {
      for (std::shared_ptr<Node>& input : node->inputs) {
        waiting.push_back(&input);
      }
    }
  }
}

}  // namespace lockstep::detail
