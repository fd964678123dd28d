#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/policy.hpp"
#include "lockstep/plan/layouts.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE double pipeline_bubble(std::size_t stages, std::size_t micro_batches) {
  if (stages == 0 || micro_batches == 0) {
    fail("pipeline_bubble needs at least one stage and one micro-batch");
  }
  return static_cast<double>(stages - 1) / static_cast<double>(micro_batches + stages - 1);
}

LOCKSTEP_INLINE std::vector<ScheduledPass> pipeline_schedule(std::size_t stages,
                                                             std::size_t micro_batches,
                                                             bool overlap) {
  std::vector<ScheduledPass> passes;
  // For each stage, when each of its forward and backward passes so far has ended.
  std::vector<std::vector<std::size_t>> forwards(stages);
  std::vector<std::vector<std::size_t>> backwards(stages);
  std::vector<std::size_t> free_at(stages);
  while (passes.size() < 2 * stages * micro_batches) {
    for (std::size_t stage = 0; stage < stages; ++stage) {
      const std::size_t started = forwards[stage].size();
      const std::size_t ahead = forwards_ahead(stages - 1 - stage, overlap);
      const bool backward = started == micro_batches || started - backwards[stage].size() > ahead;
      std::vector<std::vector<std::size_t>>& ends = backward ? backwards : forwards;
      const std::size_t next = ends[stage].size();
      const std::size_t from = backward ? stage + 1 : stage - 1;
      if (next < micro_batches && (from >= stages || next < ends[from].size())) {
        const std::size_t start = std::max(free_at[stage], from < stages ? ends[from][next] : 0);
        free_at[stage] = ends[stage].emplace_back(start + (backward ? 2 : 1));
        passes.push_back({stage, next, backward, {start, free_at[stage]}});
      }
    }
  }
  return passes;
}

LOCKSTEP_INLINE std::vector<MeshShape> mesh_shapes(int world, int most_stages, int slices) {
  std::vector<MeshShape> shapes;
  for (int stages = 1; stages <= std::min(world, most_stages); ++stages) {
    for (int tensor = 1; world % stages == 0 && tensor <= slices; ++tensor) {
      if (slices % tensor == 0 && world / stages % tensor == 0) {
        shapes.push_back({.pipeline = stages, .tensor = tensor});
      }
    }
  }
  return shapes;
}

LOCKSTEP_INLINE std::size_t StepCosts::rounds() const {
  return ceil_div(micro_batches, static_cast<std::size_t>(data_ranks(world, mesh)));
}

LOCKSTEP_INLINE double StepCosts::seconds() const {
  const double pass = compute_seconds * world / static_cast<double>(micro_batches) / mesh.tensor;
  return pass * (1 + slowest_stage * static_cast<double>(rounds() - 1)) + send_seconds;
}

}  // namespace lockstep::detail
