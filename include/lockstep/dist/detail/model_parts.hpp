#pragma once

// One rank's dealings with the parts of its model that other ranks hold: the layers of other
// pipeline stages, and the slices of other tensor ranks. Such a parameter is absent here. It takes
// no memory, reading it is an error, and a copy of it comes from its holder.

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/dist/detail/mesh_groups.hpp"
#include "lockstep/dist/detail/pipeline.hpp"

namespace lockstep::detail {

/// Gives every rank of the model the `count` elements that `holder` has in `data`.
inline void broadcast_from(const Holder& holder, const MeshGroups& groups, void* data,
                           std::size_t count, DType dtype, const std::string& label) {
  const std::size_t stage = holder.stages.front();
  if (groups.tensor != nullptr && holder.tensor && MeshGroups::rank_in(groups.pipeline) == stage) {
    groups.tensor->broadcast(data, count, dtype, *holder.tensor, label, caller());
  }
  if (groups.pipeline != nullptr) {
    groups.pipeline->broadcast(data, count, dtype, stage, label, caller());
  }
}

class ModelParts {
 public:
  ModelParts(const std::vector<UnitSpec>& specs, const MeshGroups& groups, const Policy& policy)
      : groups_(groups),
        rank_{MeshGroups::rank_in(groups.pipeline), MeshGroups::rank_in(groups.tensor)},
        partition_(specs, MeshGroups::size_of(groups.pipeline), MeshGroups::size_of(groups.tensor),
                   policy.options.layer_costs) {
    for (const Parameter& parameter : parameters()) {
      const std::optional<SliceOf>& slice = state_of(parameter).slice;
      const std::size_t ranks = MeshGroups::size_of(groups.tensor);
      if (slice && (slice->ranks != ranks || slice->group != groups.tensor)) {
        fail("the model is split over ", slice->ranks, " tensor ranks, but is being sharded with ",
             ranks, slice->ranks == ranks ? " others" : "",
             ". Shard it on the Mesh whose `tensor` split it");
      }
    }
    if (groups.pipeline != nullptr) {
      const bool overlaps = policy.overlaps_messages(groups.all->remote());
      std::string cuts = concat("overlap is ", overlaps ? "on" : "off", '\n');
      for (const Range links : partition_.links()) {
        cuts += concat("a stage starts at layer ", links.begin, '\n');
      }
      groups.all->agree_on("the pipeline's stages", cuts, caller());
      stage_ = std::make_shared<PipelineStage>(*groups.pipeline, partition_, rank_, overlaps);
      dynamic_cast<Chain&>(*specs.front().module).pipeline_stage = stage_;
    }
  }

  /// Of the whole model.
  const std::vector<Parameter>& parameters() const { return partition_.parameters(); }
  const Holder& holder(const Parameter& parameter) const { return partition_.holder(parameter); }
  bool holds(const Parameter& parameter) const { return holder(parameter).held_by(rank_); }
  bool borrows(const Parameter& parameter) const { return holder(parameter).borrowed_by(rank_); }
  bool counts(const Parameter& parameter) const { return holder(parameter).counted_by(rank_); }
  std::vector<UnitSpec> own_units(const std::vector<UnitSpec>& specs) const {
    return partition_.units_of(rank_, specs);
  }
  /// Null unless there is a pipeline.
  PipelineStage* stage() const { return stage_.get(); }

  /// Takes the values from a parameter that is held elsewhere. One that is borrowed gets room for a
  /// copy, and for one micro-batch's gradient.
  void make_absent(const Parameter& parameter) const {
    const Holder& there = holder(parameter);
    const std::string place = there.stages.front() != rank_.stage
                                  ? concat("pipeline stage ", there.stages.front())
                                  : concat("tensor rank ", there.tensor.value_or(0));
    load_lazily(parameter, [name = parameter.name(), place](Range, DType, void*) {
      fail("parameter ", name, " is held by ", place, ", and not by this rank. Use it only inside ",
           "its layer; or, on every rank, take a copy with weights(parameter)");
    });
    Access::values(parameter).sharded = true;
    leaf_of(parameter).gradient = {};
    if (borrows(parameter)) {
      Access::values(parameter).allocate(stored_size(parameter), Category::params,
                                         Lifetime::lasting);
      leaf_of(parameter).place = [shape = parameter.shape(), dtype = parameter.dtype()] {
        Tensor gradient = Access::over(nullptr, 0, shape, dtype);
        Access::values(gradient).allocate(gradient.numel(), Category::grads);
        return gradient;
      };
    }
  }

  /// Copies a tied weight, which must be unsharded, from its holder to the stages that borrow it.
  void lend(const Parameter& parameter) const {
    const std::vector<std::size_t>& stages = holder(parameter).stages;
    const std::string label = "the tied weight " + parameter.name();
    if (borrows(parameter)) {
      groups_.pipeline->receive(Access::stored_bytes(parameter), stored_size(parameter),
                                parameter.dtype(), stages.front(), label, caller());
    }
    for (std::size_t user = 1; holds(parameter) && user < stages.size(); ++user) {
      groups_.pipeline->send(Access::stored_bytes(parameter), stored_size(parameter),
                             parameter.dtype(), stages[user], label, caller());
    }
  }

  /// Gives every stage the buffers of the others' layers.
  void share_buffers() const {
    for (const auto& [module, stage] : partition_.buffered()) {
      for (const Named<Tensor>& buffer : ModuleAccess::own_buffers(*module)) {
        groups_.pipeline->broadcast(Access::bytes(buffer.value), buffer.value.numel(),
                                    buffer.value.dtype(), stage, buffer.name, caller());
      }
    }
  }

  /// Makes the model one chain again.
  void detach() {
    stage_ = nullptr;
    for (const Parameter& parameter : parameters()) {
      if (borrows(parameter)) {
        leaf_of(parameter).place = nullptr;
        Access::node(parameter)->pending = {};
      }
    }
    partition_ = Partition({}, 1, 1);
  }

 private:
  MeshGroups groups_;
  ModelRank rank_;
  Partition partition_;
  std::shared_ptr<PipelineStage> stage_;
};

}  // namespace lockstep::detail
