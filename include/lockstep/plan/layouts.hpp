#pragma once

// The time of a step on each layout of the ranks, for choosing between them.

#include <cstddef>
#include <vector>

#include "lockstep/comm/mesh.hpp"

namespace lockstep::detail {

/// The share of a step for which a pipeline of even stages is idle, when each stage runs
/// `micro_batches` of them.
double pipeline_bubble(std::size_t stages, std::size_t micro_batches);

/// One pass in a pipeline's step. A forward pass takes one unit of time, and a backward pass two.
struct ScheduledPass {
  std::size_t stage = 0;
  std::size_t micro_batch = 0;
  bool backward = false;
  Range time{};
};

/// When each pass of a step runs, if the stages are even and messages take no time. With
/// `overlap`, stages run further ahead, as they do between processes.
std::vector<ScheduledPass> pipeline_schedule(std::size_t stages, std::size_t micro_batches,
                                             bool overlap = false);

/// Each way to lay out `world` ranks with at most `most_stages`, for a model of so many `slices`.
std::vector<MeshShape> mesh_shapes(int world, int most_stages, int slices);

/// What a step's time depends on.
struct StepCosts {
  int world = 1;
  MeshShape mesh{};
  std::size_t micro_batches = 1;  ///< Over all ranks.
  double compute_seconds = 0;     ///< If all the ranks shared the arithmetic evenly.
  double slowest_stage = 1;       ///< The slowest stage's share of the model's arithmetic.
  double send_seconds = 0;        ///< Of the rank that sends the most.

  /// The micro-batches of the busiest rank.
  std::size_t rounds() const;

  /// Without overlap. The first micro-batch goes through every stage, and each further one adds
  /// the time of the slowest.
  double seconds() const;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/plan/layouts.ipp"
#endif
