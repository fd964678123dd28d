#pragma once

// Sharding a model: the checks that come before, and the links that come after.

#include <memory>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/sharded_placement.hpp"

namespace lockstep::detail {

std::size_t any_cut(const Shape& /*shape*/);

/// Checks that all ranks have the same model and policy, and starts them all from rank 0's weights,
/// buffers and seed. The policy's `compute` is taken from the parameters.
std::shared_ptr<ShardedPlacement> shard_units(const LightVector<UnitSpec>& specs, MeshGroups groups,
                                              Policy policy, const Granule& granule = any_cut);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/setup.ipp"
#endif
