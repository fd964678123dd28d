#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

/// Keeps a model in eval mode, then gives each of its modules the mode that it had.
class Evaluating {
 public:
  explicit Evaluating(Module& model) : modes_{{&model, model.training()}} {
    for (std::size_t index = 0; index < modes_.size(); ++index) {
      for (const auto& child : ModuleAccess::children(*modes_[index].first)) {
        modes_.emplace_back(child.value.get(), child.value->training());
      }
    }
    model.eval();
  }
  Evaluating(const Evaluating&) = delete;
  Evaluating& operator=(const Evaluating&) = delete;
  ~Evaluating() {
    for (const auto& [module, training] : modes_) {
      module->train(training);
    }
  }

 private:
  std::vector<std::pair<Module*, bool>> modes_;  // Parents come before their children.
};

}  // namespace lockstep::detail
