#pragma once

#include <memory>

#include "lockstep/comm/comm.hpp"
#include "lockstep/dist/detail/mesh_groups.hpp"
#include "lockstep/dist/detail/policy.hpp"
#include "lockstep/dist/options.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {
namespace detail {

class ShardedPlacement;
class ShardState;

}  // namespace detail

/// A model whose training is shared between ranks. It is a module around the user's, with the same
/// parameters, and any ordinary optimizer steps them. Every rank must make the same calls.
///
/// The model stays sharded while this, or an optimizer made on it, exists. After that it is an
/// ordinary model again, with the weights that training gave it.
class ShardedModel : public Module {
 public:
  /// Gives every rank its share of rank 0's model. `model` must outlive this and its optimizers.
  /// `ranks` is a `Comm`, or a `Mesh` for a pipeline, tensor parallelism or hybrid sharding.
  ShardedModel(Module& model, const detail::MeshGroups& ranks, const Sharding& sharding = {},
               detail::Where where = {})
      : ShardedModel({.stage = sharding.stage, .options = sharding.options}, model, ranks, where) {}

  Tensor forward(const Tensor& input) override { return model_(input); }

  /// Call after `backward`: the gradients become the mean over the ranks. Most of the
  /// work has been done during backward. After `accumulate`, none is left.
  void sync_grads(detail::Where where = {});

  /// All-gathers the parameters that belong to no layer, and keeps them until the next step.
  void gather(detail::Where where = {});

  /// A whole copy of a parameter at full precision. In a loss, its gradient goes to the parameter.
  Tensor weights(const Parameter& parameter, detail::Where where = {}) const;

  /// The bytes of weights and gradients that this rank holds. Master weights count as `optimizer`.
  MemoryBytes memory_bytes() const;

  /// Ends the sharding now, and leaves every rank with the whole model.
  void unshard(detail::Where where = {});

 protected:
  ShardedModel(const detail::Policy& policy, Module& model, const detail::MeshGroups& ranks,
               detail::Where where);

 private:
  detail::ShardState& state() const;

  Module& model_;
  std::shared_ptr<detail::ShardedPlacement> placement_;
};

/// Makes a `ShardedModel`:
///
///     ShardedModel sharded = shard(model, comm, {.stage = 3});
///     AdamW optimizer(sharded, {.lr = 3e-4});
[[nodiscard]] ShardedModel shard(Module& model, const detail::MeshGroups& ranks,
                                 const Sharding& sharding = {}, detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/sharded_model.ipp"
#endif
