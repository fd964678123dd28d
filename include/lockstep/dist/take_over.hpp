#pragma once

// The checks that come before an engine, and the links that come after.

#include <memory>
#include <string>
#include <vector>

#include "lockstep/dist/engine.hpp"

namespace lockstep::detail {

inline std::string describe_member(const std::string& name, const Tensor& tensor) {
  return name + ": " + describe(tensor.shape()) + " " + std::string(name_of(tensor.dtype()));
}

/// Checks that all ranks have the same model, and starts them all from rank 0's.
inline std::shared_ptr<Engine> take_over(const std::vector<UnitSpec>& specs, Group& group,
                                         int stage, const ShardOptions& options,
                                         const Granule& granule) {
  const Policy policy{stage, common_dtype(specs), options};
  policy.validate();
  const Module* model = specs.front().module;
  const auto buffers = model != nullptr ? model->named_buffers() : std::vector<Named<Tensor>>{};
  std::string members;
  for (const UnitSpec& spec : specs) {
    for (const Parameter& parameter : spec.parameters) {
      if (!state_of(parameter).owner.expired()) {
        fail("parameter ", parameter.name(), " already belongs to DDP or to a ZeRO optimizer. ",
             "Use one or the other: ZeRO averages the gradients itself");
      }
      members += describe_member(parameter.name(), parameter);
      members += (parameter.frozen() ? ", frozen, in " : ", in ") + spec.name + "\n";
    }
  }
  for (const auto& [name, buffer] : buffers) {
    members += describe_member("buffer " + name, buffer) + "\n";
  }
  group.agree_on("the model", members, caller());
  group.agree_on("the sharding options",
                 policy.describe() + concat("overlap = ", policy.overlaps(group.remote())),
                 caller());

  for (const auto& [name, buffer] : buffers) {
    group.broadcast(Access::bytes(buffer), buffer.numel(), buffer.dtype(), 0, name, caller());
  }
  auto engine = std::make_shared<Engine>(specs, group, policy, granule);
  for (const UnitSpec& spec : specs) {
    for (const Parameter& parameter : spec.parameters) {
      state_of(parameter).owner = engine;
    }
  }
  graph().observers.push_back(engine);
  return engine;
}

/// The engine that has all of `parameters`, or null if none has any.
inline std::shared_ptr<Engine> engine_of(const std::vector<Parameter>& parameters) {
  if (parameters.empty()) {
    return nullptr;
  }
  const std::shared_ptr<Owner> owner = state_of(parameters.front()).owner.lock();
  for (const Parameter& parameter : parameters) {
    if (state_of(parameter).owner.lock() != owner) {
      fail("parameters ", parameters.front().name(), " and ", parameter.name(),
           " do not belong to the same DDP or ZeRO optimizer");
    }
  }
  return std::static_pointer_cast<Engine>(owner);
}

}  // namespace lockstep::detail
