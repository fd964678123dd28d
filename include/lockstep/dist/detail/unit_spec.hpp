#pragma once

// Cutting a model into units: the layers that are gathered, and whose gradients are reduced, as
// one. Each element of a container is a unit. So is each other child of the model, unless it holds
// a container, in which case its children are. Whatever is left belongs to the root, unit 0.

#include <string>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

struct UnitSpec {
  std::string name;
  Module* module = nullptr;  ///< The one whose calls need the unit.
  std::vector<Parameter> parameters;
};

/// The root stays even if it has no parameters.
void drop_empty_units(LightVector<UnitSpec>& specs);

LightVector<UnitSpec> find_units(Module& model);

/// A bare list of parameters is one unit.
LightVector<UnitSpec> find_units(const std::vector<Parameter>& parameters);

/// The type that all the parameters have.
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
