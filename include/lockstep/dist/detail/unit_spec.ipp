#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/dist/detail/unit_spec.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ExpertOwner UnitSpec::expert() const {
  return module == nullptr || parameters.empty() ? ExpertOwner()
                                                 : state_of(parameters.front()).expert;
}

LOCKSTEP_INLINE ExpertOwner divided_experts(const LightVector<UnitSpec>& specs) {
  ExpertOwner found;
  for (const UnitSpec& spec : specs) {
    if (const ExpertOwner own = spec.expert(); own.ranks > 1) {
      if (found.ranks > 1 && own.ranks != found.ranks) {
        fail("all the experts of a model must be divided among the same number of ranks");
      }
      found = own;
    }
  }
  return found;
}

LOCKSTEP_INLINE void drop_empty_units(LightVector<UnitSpec>& specs) {
  specs.erase_if(
      [&](const UnitSpec& spec) { return &spec != specs.begin() && spec.parameters.empty(); });
}

class UnitFinder {
 public:
  explicit UnitFinder(Module& model) : units_{{"the model", &model, {}}}, parents_{0} {
    visit(model, "", 0);
    for (const Parameter& parameter : model.parameters()) {
      units_[homes_.at(&state_of(parameter))].parameters.push_back(parameter);
    }
  }

  /// The root, and every other unit that has parameters.
  LightVector<UnitSpec> units() const {
    LightVector<UnitSpec> kept = units_;
    drop_empty_units(kept);
    return kept;
  }

 private:
  static bool holds_container(const Module& module) {
    const auto& children = ModuleAccess::children(module);
    return ModuleAccess::is_container(module) ||
           any_where(children, [](const auto& child) { return holds_container(*child.value); });
  }

  void visit(const Module& module, const std::string& prefix, std::size_t unit) {
    for (const Named<Parameter>& entry : ModuleAccess::own_parameters(module)) {
      if (entry.value.defined()) {
        // A tied weight goes to the innermost unit that encloses all its users.
        std::size_t& home = homes_.get_or_add(&state_of(entry.value), unit);
        home = common_ancestor(home, unit);
      }
    }
    const bool in_container = ModuleAccess::is_container(module);
    for (const auto& [name, child] : ModuleAccess::children(module)) {
      const bool starts_unit = in_container ? !ModuleAccess::is_container(*child)
                                            : unit == 0 && !holds_container(*child);
      visit(*child, prefix + name + ".",
            starts_unit ? add({prefix + name, child.get(), {}}, unit) : unit);
    }
  }

  std::size_t add(const UnitSpec& unit, std::size_t parent) {
    const std::size_t number = numbers_.get_or_add(unit.module, units_.size());
    if (number == units_.size()) {
      units_.push_back(unit);
      parents_.push_back(parent);
    }
    std::size_t& ancestor = parents_[number];
    ancestor = common_ancestor(ancestor, parent);
    return number;
  }

  /// A parent's number is below its children's.
  std::size_t common_ancestor(std::size_t left, std::size_t right) const {
    while (left != right) {
      std::size_t& deeper = left > right ? left : right;
      deeper = parents_[deeper];
    }
    return left;
  }

  LightVector<UnitSpec> units_;
  std::vector<std::size_t> parents_;  // By unit: the unit that encloses it.
  PointerMap<std::size_t> numbers_;   // By module: its unit.
  PointerMap<std::size_t> homes_;     // By parameter: its unit.
};

LOCKSTEP_INLINE LightVector<UnitSpec> find_units(Module& model) {
  return UnitFinder(model).units();
}

LOCKSTEP_INLINE LightVector<UnitSpec> find_units(const std::vector<Parameter>& parameters) {
  UnitSpec root{"the parameters", nullptr, {}};
  for (const Parameter& parameter : parameters) {
    state_of(parameter);  // Refuses an undefined one.
    if (std::none_of(root.parameters.begin(), root.parameters.end(),
                     [&](const Parameter& other) { return other.is(parameter); })) {
      const std::lock_guard lock(state_of(parameter).mutex);
      if (parameter.name().empty()) {
        Access::values(parameter).name = std::to_string(root.parameters.size());
      }
      root.parameters.push_back(parameter);
    }
  }
  return {root};
}

LOCKSTEP_INLINE DType common_dtype(const LightVector<UnitSpec>& specs) {
  const Parameter* first = nullptr;
  for (const UnitSpec& spec : specs) {
    for (const Parameter& parameter : spec.parameters) {
      first = first != nullptr ? first : &parameter;
      if (parameter.dtype() != first->dtype()) {
        fail("parameter ", first->name(), " is ", first->dtype(), ", but ", parameter.name(),
             " is ", parameter.dtype(), ". Give the model one type with to(dtype)");
      }
    }
  }
  if (first == nullptr) {
    fail("there are no parameters to train");
  }
  return first->dtype();
}

}  // namespace lockstep::detail
