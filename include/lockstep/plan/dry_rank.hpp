#pragma once

// One rank of a planned run. It shards the real model, makes the real optimizer and takes real
// steps, all dry.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "lockstep/comm/job_groups.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/nn/dry_run.hpp"
#include "lockstep/optim/optimizer.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"
#include "lockstep/plan/dry_transport.hpp"
#include "lockstep/plan/options.hpp"
#include "lockstep/plan/turns.hpp"

namespace lockstep {
namespace detail {

/// Stands for the tensor ranks of whichever rank is being run dry.
class PlannedSliceRanks final : public SliceRanks {
 public:
  using SliceRanks::SliceRanks;

  /// Null outside a plan, as in `footprint`, which then sees the first rank.
  static const SliceRanks*& running();

  std::size_t rank() const override { return running() != nullptr ? running()->rank() : 0; }

  LOCKSTEP_INLINE void add(const Tensor& term, void* sum, bool first,
                           bool in_reverse) const override;
  LOCKSTEP_INLINE void share(void* sum, std::size_t count, DType dtype) const override;
};

/// Shards the planned model on these ranks, and returns its optimizer.
using MakeOptimizer = std::function<std::unique_ptr<Optimizer>(const MeshGroups& ranks)>;

class DryRank {
 public:
  DryRank(Module& model, const PlanOptions& options, const MakeOptimizer& make_optimizer,
          DryWorld world, Turns& turns);

  const Commands& commands() const { return world_.commands; }

  /// Takes a step of so many micro-batches over all ranks: `accumulate` and the update if it
  /// `trains`, and otherwise `evaluate`.
  RankPlan step(std::size_t micro_batches, bool trains);

  /// How many weights each of this rank's data-parallel ranks owns.
  std::vector<std::size_t> weights_owned() const;

 private:
  std::shared_ptr<ShardState> sharded() const { return shard_state_of(dry_.parameters().front()); }

  std::size_t bytes_of_step(std::size_t micro_batches, bool trains);

  /// The stages take turns at every message, so a turn must not cost time for the whole model.
  void park_other_stages();

  Module& model_;
  std::vector<Parameter> own_ = model_.parameters();
  bool parked_ = false;
  LossFunction loss_;
  DryRun dry_;
  Override<bool> recording_{graph().recording, true};
  DryWorld world_;
  DryTransport transport_{world_, all_ranks(world_.size)};
  JobGroups job_{transport_, {.check_agreement = false}};
  Comm<DryTransport> comm_{job_.whole()};
  Mesh<DryTransport> mesh_;
  GroupSliceRanks slices_{mesh_.tensor.group()};
  Override<const SliceRanks*> running_{PlannedSliceRanks::running(),
                                       slices_.size > 1 ? &slices_ : nullptr};
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<ShardedModel> teacher_;
};

}  // namespace detail

/// Stands for `tensor_parallel` on `ranks` ranks, in a model that is only to be planned.
TensorParallel planned_tensor_parallel(std::size_t ranks, std::size_t slices);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/plan/dry_rank.ipp"
#endif
