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
/// A branch of `forward` may run on another thread, unless it uses dropout or calls a unit that
/// must be gathered. A penalty such as `loss + 1e-4 * sum(abs(layer.weight))` works at every stage,
/// but at stage 3 it gathers those weights, which every rank must read in the same order.
///
/// A parameter that is frozen after sharding keeps its gradient buffer while others in its unit
/// still train.
///
/// The model stays sharded while this, or an optimizer made on it, exists. After that it is an
/// ordinary model again, with the weights that training gave it.
/// At stage 3, or in 16 bits, those are gathered on first use, so all ranks must read them
/// together; call `unshard` on every rank if only some will. A model that outlives `launch` is
/// gathered whole, so destroy one that is too large for a rank before then.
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
///
/// Construct `AdamW8` or `Adafactor` on it before the first backward pass, because they move the
/// shards' boundaries.
[[nodiscard]] ShardedModel shard(Module& model, const detail::MeshGroups& ranks,
                                 const Sharding& sharding = {}, detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/sharded_model.ipp"
#endif
