#pragma once

#include <algorithm>
#include <optional>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/model_parts.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ModelParts::ModelParts(const LightVector<UnitSpec>& specs,
                                       const MeshGroups& groups) {
  for (const UnitSpec& spec : specs) {
    parameters_.insert(parameters_.end(), spec.parameters.begin(), spec.parameters.end());
  }
  for (const Parameter& parameter : parameters_) {
    const std::optional<SliceOf>& slice = state_of(parameter).slice;
    const std::size_t ranks = MeshGroups::size_of(groups.tensor);
    if (slice && (slice->ranks != ranks || slice->group != groups.tensor)) {
      fail("the model is split over ", slice->ranks, " tensor ranks, but is being sharded with ",
           ranks, slice->ranks == ranks ? " others" : "",
           ". Shard it on the Mesh whose `tensor` split it");
    }
  }
}

LOCKSTEP_INLINE std::size_t ModelParts::index_of(const Parameter& parameter) const {
  const auto is_it = [&](const Parameter& other) { return other.is(parameter); };
  const std::vector<Parameter>& all = parameters();
  return static_cast<std::size_t>(std::find_if(all.begin(), all.end(), is_it) - all.begin());
}

LOCKSTEP_INLINE Assemble ModelParts::from_holder(const Parameter& /*parameter*/,
                                                 Assemble from_shards,
                                                 bool /*this_stage_only*/) const {
  return from_shards;
}

}  // namespace lockstep::detail
