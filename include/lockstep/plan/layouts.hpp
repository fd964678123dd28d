#pragma once

// The time of a step on each layout of the ranks, for choosing between them.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lockstep/comm/mesh.hpp"
#include "lockstep/dist/detail/policy.hpp"

namespace lockstep::detail {

/// The share of a step for which a pipeline of even stages is idle, when each stage runs
/// `micro_batches` of them.
inline double pipeline_bubble(std::size_t stages, std::size_t micro_batches) {
  if (stages == 0 || micro_batches == 0) {
    fail("pipeline_bubble needs at least one stage and one micro-batch");
  }
  return static_cast<double>(stages - 1) / static_cast<double>(micro_batches + stages - 1);
}

/// One pass in a pipeline's step. A forward pass takes one unit of time, and a backward pass two.
struct ScheduledPass {
  std::size_t stage = 0;
  std::size_t micro_batch = 0;
  bool backward = false;
  Range time{};
};

/// When each pass of a step runs, if the stages are even and messages take no time. With
/// `overlap`, stages run further ahead, as they do between processes.
inline std::vector<ScheduledPass> pipeline_schedule(std::size_t stages, std::size_t micro_batches,
                                                    bool overlap = false) {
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

/// Each way to lay out `world` ranks with at most `most_stages`, for a model of so many `slices`.
inline std::vector<MeshShape> mesh_shapes(int world, int most_stages, int slices) {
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

/// What a step's time depends on.
struct StepCosts {
  int world = 1;
  MeshShape mesh{};
  std::size_t micro_batches = 1;  ///< Over all ranks.
  double compute_seconds = 0;     ///< If all the ranks shared the arithmetic evenly.
  double slowest_stage = 1;       ///< The slowest stage's share of the model's arithmetic.
  double send_seconds = 0;        ///< Of the rank that sends the most.

  /// The micro-batches of the busiest rank.
  std::size_t rounds() const {
    return ceil_div(micro_batches, static_cast<std::size_t>(data_ranks(world, mesh)));
  }

  /// Without overlap. The first micro-batch goes through every stage, and each further one adds
  /// the time of the slowest.
  double seconds() const {
    const double pass = compute_seconds * world / static_cast<double>(micro_batches) / mesh.tensor;
    return pass * (1 + slowest_stage * static_cast<double>(rounds() - 1)) + send_seconds;
  }
};

}  // namespace lockstep::detail
