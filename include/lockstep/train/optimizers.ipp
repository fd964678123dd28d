#pragma once

#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/optimizers.hpp"

namespace lockstep {

LOCKSTEP_INLINE std::unique_ptr<Optimizer> make_optimizer(int stage, Module& model,
                                                          const detail::MeshGroups& ranks,
                                                          const OptimizerOptions& options,
                                                          const ShardOptions& sharding,
                                                          detail::Where where) {
  std::vector<Parameter> biases_and_norms = model.parameters();
  std::erase_if(biases_and_norms, [](const Parameter& each) { return each.shape().size() >= 2; });
  return detail::visit_optimizer(options, [&]<class Opt>(std::type_identity<Opt>, auto own) {
    auto optimizer =
        std::make_unique<ShardedOptimizer<Opt>>(stage, model, ranks, own, sharding, where);
    own.weight_decay = 0;
    optimizer->add_group(biases_and_norms, own);
    if (const std::vector<Parameter> rows = detail::trained_token_rows(model); !rows.empty()) {
      own.lr *= detail::token_rows_lr_ratio;
      optimizer->add_group(rows, own);
    }
    if (options.diloco) {
      const detail::Caller caller(where);
      detail::OuterLoop::install(*optimizer, *options.diloco);
    }
    return std::unique_ptr<Optimizer>(std::move(optimizer));
  });
}

}  // namespace lockstep
