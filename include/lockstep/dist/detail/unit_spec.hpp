#pragma once

// Divides a model into units, as FSDP's wrapping policy does. A unit's parameters are all-gathered
// together, and their gradients are reduce-scattered together.
//
// Each element of a container, such as a `Sequential` or `ModuleList`, is a unit. So is each child
// of the model that has no container inside it. A child that has one is divided by the same rules.
// The remaining parameters belong to the root, unit 0.

#include <string>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

struct UnitSpec {
  std::string name;
  Module* module = nullptr;  ///< The unit is unsharded while this module runs.
  std::vector<Parameter> parameters;

  /// Its `ranks` are 1 unless this is an expert that only some ranks hold.
  ExpertOwner expert() const;
};

/// That of any expert that is divided among ranks. Otherwise its `ranks` are 1.
ExpertOwner divided_experts(const LightVector<UnitSpec>& specs);

/// The root stays even if it has no parameters.
void drop_empty_units(LightVector<UnitSpec>& specs);

LightVector<UnitSpec> find_units(Module& model);

/// A bare list of parameters is one unit.
LightVector<UnitSpec> find_units(const std::vector<Parameter>& parameters);

/// The dtype of the parameters. Throws if they differ.
DType common_dtype(const LightVector<UnitSpec>& specs);

/// `specs` with only the parameters that are `wanted`. The first unit stays even if it is empty.
template <class Predicate>
LightVector<UnitSpec> units_with(LightVector<UnitSpec> specs, Predicate wanted) {
  for (UnitSpec& spec : specs) {
    std::erase_if(spec.parameters, [&](const Parameter& parameter) { return !wanted(parameter); });
  }
  drop_empty_units(specs);
  return specs;
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/unit_spec.ipp"
#endif
