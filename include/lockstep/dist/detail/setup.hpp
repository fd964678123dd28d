#pragma once

// The entry point of sharding, behind `shard`, `DDP` and the ZeRO optimizers.

#include <memory>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/mesh_groups.hpp"
#include "lockstep/dist/detail/policy.hpp"
#include "lockstep/dist/detail/unit_spec.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

class ShardedPlacement;

/// The `Granule` that lets a shard end at any element.
std::size_t any_cut(const Shape& /*shape*/);

/// Checks that all ranks have the same model and policy, and starts them all from rank 0's weights,
/// buffers and seed. The policy's `compute` is taken from the parameters.
std::shared_ptr<ShardedPlacement> shard_units(const LightVector<UnitSpec>& specs, MeshGroups groups,
                                              Policy policy, const Granule& granule = any_cut);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/setup.ipp"
#endif
