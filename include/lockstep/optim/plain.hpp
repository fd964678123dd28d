#pragma once

#include <vector>

#include "lockstep/nn/module.hpp"
#include "lockstep/optim/optimizer.hpp"

namespace lockstep {

/// An optimizer for one thread, or for a model under `DDP` or `shard`. See rule.hpp for what a rule
/// is.
template <class Rule>
class PlainOptimizer : public detail::OptimizerOf<Rule> {
 public:
  explicit PlainOptimizer(const std::vector<Parameter>& parameters,
                          const typename Rule::Options& options = {})
      : detail::OptimizerOf<Rule>(options) {
    this->start(parameters);
  }

  explicit PlainOptimizer(const Module& model, const typename Rule::Options& options = {})
      : PlainOptimizer(model.parameters(), options) {}
};

}  // namespace lockstep
