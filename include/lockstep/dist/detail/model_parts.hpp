#pragma once

// One rank's dealings with the parts of its model that other ranks hold: the layers of other
// pipeline stages, and the slices of other tensor ranks. Such a parameter is absent here. It takes
// no memory, reading it is an error, and a copy of it comes from its holder.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/dist/detail/mesh_groups.hpp"
#include "lockstep/dist/detail/pipeline.hpp"

namespace lockstep::detail {

/// Gives every tensor rank of its stage the `count` elements that `holder` has in `data`.
inline void broadcast_in_stage(const Holder& holder, const MeshGroups& groups, void* data,
                               std::size_t count, DType dtype, const std::string& label) {
  const std::size_t stage = holder.stages.front();
  if (groups.tensor != nullptr && holder.tensor && MeshGroups::rank_in(groups.pipeline) == stage) {
    groups.tensor->broadcast(data, count, dtype, *holder.tensor, label, caller());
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

  /// The place of a parameter among `parameters()`.
  std::size_t index_of(const Parameter& parameter) const {
    const auto is_it = [&](const Parameter& other) { return other.is(parameter); };
    const std::vector<Parameter>& all = parameters();
    return static_cast<std::size_t>(std::find_if(all.begin(), all.end(), is_it) - all.begin());
  }

  /// Throws if another stage holds it. In a step the stages are at different micro-batches, so they
  /// can neither meet to copy a weight, nor return its gradient in time.
  void require_on_this_stage(const Parameter& parameter) const {
    if (const std::size_t stage = holder(parameter).stages.front(); stage != rank_.stage) {
      fail("parameter ", parameter.name(), " is held by pipeline stage ", stage, ", so stage ",
           rank_.stage, " cannot use weights(parameter) in a step or in a loss. ", step_advice);
    }
  }

  /// Takes the values from a parameter that is held elsewhere. One that is borrowed gets room for a
  /// copy, and for one micro-batch's gradient.
  void make_absent(const Parameter& parameter) const {
    const Holder& there = holder(parameter);
    const bool other_stage = there.stages.front() != rank_.stage;
    const std::string place = other_stage ? concat("pipeline stage ", there.stages.front())
                                          : concat("tensor rank ", there.tensor.value_or(0));
    load_lazily(parameter, [name = parameter.name(), place, other_stage](Range, DType, void*) {
      fail("parameter ", name, " is held by ", place, ", and not by this rank. ",
           other_stage ? step_advice : "Outside its layer, use weights(parameter) on every rank");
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
  /// A message is a copy until it is received, so if `sparing`, one window travels at a time.
  void lend(const Parameter& parameter, bool sparing) const {
    const std::vector<std::size_t>& stages = holder(parameter).stages;
    const std::string label = "the tied weight " + parameter.name();
    const DType dtype = parameter.dtype();
    const std::size_t size = stored_size(parameter);
    Group& pipeline = *groups_.pipeline;
    for_each_window({0, size}, sparing ? lending_window : size, [&](Range window) {
      void* const data = element_at(Access::stored_bytes(parameter), window.begin, dtype);
      if (borrows(parameter)) {
        pipeline.receive(data, window.size(), dtype, stages.front(), label, caller());
        if (window.end < size) {
          pipeline.send(data, 0, dtype, stages.front(), label, caller());  // Asks for the next.
        }
      }
      for (std::size_t user = 1; holds(parameter) && user < stages.size(); ++user) {
        pipeline.send(data, window.size(), dtype, stages[user], label, caller());
        if (window.end < size) {
          pipeline.receive(data, 0, dtype, stages[user], label, caller());
        }
      }
    });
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
  static constexpr std::size_t lending_window = std::size_t{1} << 18U;  // Elements.
  static constexpr const char* step_advice =
      "A pipeline's loss can use only the last stage's weights: for the others, use the "
      "optimizer's "
      "weight_decay, or train without a pipeline. Between steps, weights(parameter) gives every "
      "rank a copy";

  MeshGroups groups_;
  ModelRank rank_;
  Partition partition_;
  std::shared_ptr<PipelineStage> stage_;
};

}  // namespace lockstep::detail
