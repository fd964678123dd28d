#pragma once

// Adds up the islands' messages in 8 bits. Each block of 256 elements of a parameter is sent as
// bytes, with one scale. What the rounding loses stays in the island's residual, and goes out with
// its next message (error feedback). A sum of bytes would need more bits, so the teams all-gather
// the bytes, and each adds them in island order.

#include "lockstep/dist/detail/mesh_groups.hpp"
#include "lockstep/dist/islands/deal.hpp"
#include "lockstep/dist/islands/message.hpp"

namespace lockstep::detail {

/// `residuals` are those of this team's islands, in float32, with their new messages added. Takes
/// from them what is sent, and writes the sum over all islands to `result`. `sharded` says that the
/// ranks of a team have different spans.
void sum_in_int8(const MeshGroups& groups, const Deal& deal, const ParameterSpans& spans,
                 bool sharded, const LightVector<IslandMessage>& residuals,
                 const IslandMessage& result);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/islands/int8_sum.ipp"
#endif
