#pragma once

#include <vector>

#include "lockstep/comm/comm.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/setup.hpp"
#include "lockstep/optim/optimizer.hpp"

namespace lockstep {

/// `shard` and the optimizer `Opt` in one object. It is `ZeroOptimizer` with a stage that is chosen
/// at run time. Stage 0 shards nothing, as DDP.
template <class Opt>
class ShardedOptimizer : public detail::OptimizerOf<typename Opt::Rule> {
 public:
  using Options = typename Opt::Options;

  /// Shards `model` layer by layer, and gathers each layer only while it runs. `ranks` is a `Comm`
  /// or a `Mesh`.
  ShardedOptimizer(int stage, Module& model, const detail::MeshGroups& ranks,
                   const Options& options = {}, const ShardOptions& sharding = {},
                   detail::Where where = {})
      : detail::OptimizerOf<typename Opt::Rule>(options) {
    shard(detail::find_units(model), model.parameters(), ranks, stage, sharding, where);
  }

  /// Shards `parameters` as one unit, all of which `gather()` assembles.
  ShardedOptimizer(int stage, const std::vector<Parameter>& parameters,
                   const detail::MeshGroups& ranks, const Options& options = {},
                   const ShardOptions& sharding = {}, detail::Where where = {})
      : detail::OptimizerOf<typename Opt::Rule>(options) {
    shard(detail::find_units(parameters), parameters, ranks, stage, sharding, where);
  }

 private:
  void shard(const detail::LightVector<detail::UnitSpec>& specs,
             const std::vector<Parameter>& parameters, const detail::MeshGroups& ranks, int stage,
             const ShardOptions& sharding, detail::Where where) {
    const detail::Caller caller(where);
    const auto granule = [this](const Shape& shape) { return this->groups().granule(shape); };
    const auto sharded =
        detail::shard_units(specs, ranks, {.stage = stage, .options = sharding}, granule);
    this->start(parameters);  // From here on, the optimizer keeps the model sharded.
  }
};

/// The optimizer `Opt`, with each rank keeping only its share of:
///
///   stage 1  the optimizer's state
///   stage 2  that and the gradients
///   stage 3  those and the parameters
///
/// Every rank starts from rank 0's weights. A step is `gather`, `zero_grad`, forward, `backward`
/// and `step`; or `accumulate` and `step`.
template <class Opt, int Stage>
class ZeroOptimizer : public ShardedOptimizer<Opt> {
  static_assert(Stage >= 1 && Stage <= 3,
                "The ZeRO stage must be 1, 2 or 3. For no sharding, use DDP.");

 public:
  using Options = typename Opt::Options;

  ZeroOptimizer(Module& model, const detail::MeshGroups& ranks, const Options& options = {},
                const ShardOptions& sharding = {}, detail::Where where = {})
      : ShardedOptimizer<Opt>(Stage, model, ranks, options, sharding, where) {}

  ZeroOptimizer(const std::vector<Parameter>& parameters, const detail::MeshGroups& ranks,
                const Options& options = {}, const ShardOptions& sharding = {},
                detail::Where where = {})
      : ShardedOptimizer<Opt>(Stage, parameters, ranks, options, sharding, where) {}
};

}  // namespace lockstep
