#pragma once

#include "lockstep/nn/experts.hpp"
#include "lockstep/parallel/detail/expert_exchange.hpp"

namespace lockstep {

/// Divides the experts of each layer among so many data-parallel `ranks`, at any ZeRO stage. Tokens
/// then travel to the experts, and not the experts' weights to the tokens. Call it before sharding,
/// on a `Comm` or a `Mesh` whose data-parallel ranks are a multiple of `ranks`. It changes no bit
/// of a model that calls each such layer once in a pass. Every rank must call the same layers.
///
/// Tokens travel by all-to-all, and backward runs each expert again. With more data-parallel ranks
/// than `ranks`, those that own the same experts shard them.
void divide_experts(Module& model, int ranks);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/parallel/expert_parallel.ipp"
#endif
