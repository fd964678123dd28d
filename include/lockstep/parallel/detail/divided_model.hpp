#pragma once

// How a rank treats the parts of its model that other ranks hold: the layers of other
// pipeline stages, and the slices of other tensor ranks. Such a parameter is absent here. It takes
// no memory, reading it is an error, and a copy of it comes from its holder.

#include <memory>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/model_parts.hpp"
#include "lockstep/dist/detail/policy.hpp"

namespace lockstep::detail {

std::unique_ptr<ModelParts> divide_model(const LightVector<UnitSpec>& specs,
                                         const MeshGroups& groups, const Policy& policy);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/parallel/detail/divided_model.ipp"
#endif
