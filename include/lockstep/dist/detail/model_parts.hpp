#pragma once

// The interface through which ZeRO sees pipeline and tensor parallelism. By default this rank's
// data-parallel group has the whole model. The folder `parallel` overrides that, for programs that
// make a `Mesh`.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/leftover_shards.hpp"
#include "lockstep/dist/detail/mesh_groups.hpp"
#include "lockstep/dist/detail/unit_spec.hpp"

namespace lockstep::detail {

/// A pipeline stage, as a step drives it. Each pass is that of `context().micro_batch`.
class StepStage {
 public:
  virtual ~StepStage() = default;

  /// By how many micro-batches its forward passes lead its backward passes.
  virtual std::size_t ahead() const = 0;
  /// Runs `loss`, which gives the terms of the loss. Returns the scalars that this stage's backward
  /// starts from, whose values add up to its share of the loss.
  virtual std::vector<Tensor> forward(const std::function<std::vector<Tensor>()>& loss) = 0;
  /// Receives gradients, calls `run_backward`, and sends gradients.
  virtual void backward(const std::function<void()>& run_backward) = 0;
  /// Ends the step, and adds up `sums` over the stages.
  virtual void end_step(std::span<std::int64_t> sums) = 0;
};

class ModelParts {
 public:
  ModelParts(const LightVector<UnitSpec>& specs, const MeshGroups& groups);
  virtual ~ModelParts() = default;

  /// Of the whole model.
  const std::vector<Parameter>& parameters() const { return parameters_; }

  /// The place of a parameter among `parameters()`.
  std::size_t index_of(const Parameter& parameter) const;

  /// Whether this rank's data-parallel group stores and updates it.
  virtual bool holds(const Parameter& /*parameter*/) const { return true; }
  /// True in exactly one of the groups that hold it, so that a norm or a checkpoint has it once.
  virtual bool counts(const Parameter& /*parameter*/) const { return true; }
  /// A weight that several pipeline stages use is lent by the first, and borrowed by the others.
  virtual bool lends(const Parameter& /*parameter*/) const { return false; }
  virtual bool borrows(const Parameter& /*parameter*/) const { return false; }
  /// Null unless there is a pipeline.
  virtual StepStage* stage() const { return nullptr; }

  /// Throws if another pipeline stage holds it.
  virtual void require_on_this_stage(const Parameter& /*parameter*/) const {}
  /// Frees the values of a parameter that another rank holds.
  virtual void make_absent(const Parameter& /*parameter*/) const {}
  /// Copies a weight, which must be unsharded, from the stage that lends it to those that borrow
  /// it.
  virtual void lend(const Parameter& /*parameter*/, bool /*in_windows*/) const {}
  /// Extends `from_shards`, which is empty unless this rank holds the parameter, to the ranks that
  /// do not. `this_stage_only` leaves out the other stages of a pipeline.
  LOCKSTEP_INLINE virtual Assemble from_holder(const Parameter& parameter, Assemble from_shards,
                                               bool this_stage_only) const;
  /// Gives every stage the buffers of the others' layers.
  virtual void share_buffers() const {}
  /// Drops all references to the model.
  virtual void detach() { parameters_.clear(); }

 private:
  std::vector<Parameter> parameters_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/model_parts.ipp"
#endif
