#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/parallel/detail/divided_model.hpp"
#include "lockstep/parallel/detail/pipeline.hpp"

namespace lockstep::detail {

class DividedModel final : public ModelParts {
 public:
  DividedModel(const LightVector<UnitSpec>& specs, const MeshGroups& groups, const Policy& policy)
      : ModelParts(specs, groups),
        groups_(groups),
        rank_{MeshGroups::rank_in(groups.pipeline), MeshGroups::rank_in(groups.tensor)},
        partition_(specs, MeshGroups::size_of(groups.pipeline), MeshGroups::size_of(groups.tensor),
                   policy.options.layer_costs) {
    if (groups.pipeline != nullptr) {
      const bool overlaps = policy.overlaps_messages(groups.all->remote());
      std::string cuts = concat("overlap is ", overlaps ? "on" : "off", '\n');
      for (const Range links : partition_.links()) {
        cuts += concat("a stage starts at layer ", links.begin, '\n');
      }
      groups.all->agree_on("the pipeline's stages", cuts, caller());
      stage_ = std::make_shared<PipelineStage>(
          *groups.pipeline, partition_, rank_, groups.data->rank(),
          forwards_ahead(groups.pipeline->size() - 1 - rank_.stage, overlaps));
      dynamic_cast<Chain&>(*specs.front().module).pipeline_stage = stage_;
    }
  }

  bool holds(const Parameter& parameter) const override { return holder(parameter).held_by(rank_); }
  bool counts(const Parameter& parameter) const override {
    return holder(parameter).counted_by(rank_);
  }
  bool lends(const Parameter& parameter) const override {
    return holds(parameter) && holder(parameter).stages.size() > 1;
  }
  bool borrows(const Parameter& parameter) const override {
    return holder(parameter).borrowed_by(rank_);
  }
  StepStage* stage() const override { return stage_.get(); }

  /// During a step the stages are at different micro-batches, so one cannot fetch another's weight,
  /// or send its gradient back in time.
  void require_on_this_stage(const Parameter& parameter) const override {
    if (const std::size_t stage = holder(parameter).stages.front(); stage != rank_.stage) {
      fail("parameter ", parameter.name(), " is held by pipeline stage ", stage, ", so stage ",
           rank_.stage, " cannot use weights(parameter) in a step or in a loss. ", step_advice);
    }
  }

  /// A borrowed parameter gets room for a copy, and for one micro-batch's gradient.
  void make_absent(const Parameter& parameter) const override {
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

  /// A message takes memory until it is received, so `in_windows` sends one window at a time.
  void lend(const Parameter& parameter, bool in_windows) const override {
    const std::vector<std::size_t>& stages = holder(parameter).stages;
    const std::string label = "the tied weight " + parameter.name();
    const DType dtype = parameter.dtype();
    const std::size_t size = stored_size(parameter);
    Group& pipeline = *groups_.pipeline;
    for_each_window({0, size}, in_windows ? lending_window : size, [&](Range window) {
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

  /// The holder broadcasts to the tensor ranks of its stage, and they to the other stages.
  Assemble from_holder(const Parameter& parameter, Assemble from_shards,
                       bool this_stage_only) const override {
    return [from_shards = std::move(from_shards), there = holder(parameter), mesh = groups_,
            this_stage_only,
            dtype = parameter.dtype()](Range range, void* out, const std::string& label) {
      const std::size_t first = there.stages.front();
      if (from_shards) {
        from_shards(range, out, label);
      }
      if (mesh.tensor != nullptr && there.tensor && MeshGroups::rank_in(mesh.pipeline) == first) {
        mesh.tensor->broadcast(out, range.size(), dtype, *there.tensor, label, caller());
      }
      if (mesh.pipeline != nullptr && !this_stage_only) {
        mesh.pipeline->broadcast(out, range.size(), dtype, first, label, caller());
      }
    };
  }

  void share_buffers() const override {
    for (const auto& [module, stage] : partition_.buffered()) {
      for (const Named<Tensor>& buffer : ModuleAccess::own_buffers(*module)) {
        groups_.pipeline->broadcast(Access::bytes(buffer.value), buffer.value.numel(),
                                    buffer.value.dtype(), stage, buffer.name, caller());
      }
    }
  }

  /// Makes the model one chain again.
  void detach() override {
    stage_ = nullptr;
    for (const Parameter& parameter : parameters()) {
      if (borrows(parameter)) {
        leaf_of(parameter).place = nullptr;
        Access::node(parameter)->pending = {};
      }
    }
    partition_ = Partition({}, 1, 1);
    ModelParts::detach();
  }

 private:
  const Holder& holder(const Parameter& parameter) const { return partition_.holder(parameter); }

  static constexpr std::size_t lending_window = std::size_t{1} << 18U;  // Elements.
  static constexpr const char* step_advice =
      "On a pipeline, penalise a weight with add_side_loss in its layer, with the optimizer's "
      "weight_decay or, on the last stage, in the criterion of forward_loss(model, input, "
      "criterion). Between steps, weights(parameter) gives every rank a copy";

  MeshGroups groups_;
  ModelRank rank_;
  Partition partition_;
  std::shared_ptr<PipelineStage> stage_;
};

LOCKSTEP_INLINE std::unique_ptr<ModelParts> divide_model(const LightVector<UnitSpec>& specs,
                                                         const MeshGroups& groups,
                                                         const Policy& policy) {
  return std::make_unique<DividedModel>(specs, groups, policy);
}

}  // namespace lockstep::detail
