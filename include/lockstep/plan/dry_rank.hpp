#pragma once

// One rank of a planned run. It shards the real model, makes the real optimizer and takes real
// steps, all dry.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/comm/job_groups.hpp"
#include "lockstep/dist/accumulate.hpp"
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
  static const SliceRanks*& running() {
    thread_local const SliceRanks* ranks = nullptr;
    return ranks;
  }

  std::size_t rank() const override { return running() != nullptr ? running()->rank() : 0; }

  void add(const Tensor& term, void* sum, bool first, bool in_reverse) const override {
    if (running() != nullptr) {
      running()->add(term, sum, first, in_reverse);
    }
  }

  void share(void* sum, std::size_t count, DType dtype) const override {
    if (running() != nullptr) {
      running()->share(sum, count, dtype);
    }
  }
};

/// Shards the planned model on these ranks, and returns its optimizer.
using MakeOptimizer = std::function<std::unique_ptr<Optimizer>(const MeshGroups& ranks)>;

class DryRank {
 public:
  DryRank(Module& model, const PlanOptions& options, const MakeOptimizer& make_optimizer,
          DryWorld world, Turns& turns)
      : model_(model),
        loss_([&](const MicroBatch& part) { return options.activations.loss(model, part.begin); }),
        dry_(model, world.remote ? 1 : world.size),
        world_(std::move(world)),
        mesh_(comm_, options.mesh) {
    world_.wait_until = [this, &turns](const std::function<bool()>& ready) {
      bool came = false;
      dry_.pause([&] { came = turns.wait_until(ready); });
      return came;
    };
    for (const Parameter& parameter : parameters_) {
      std::optional<SliceOf>& slice = state_of(parameter).slice;
      if (slice && slice->ranks > 1 && slice->group == nullptr) {
        slice->group = &mesh_.tensor.group();
      }
    }
    optimizer_ = make_optimizer(mesh_);
  }

  const Commands& commands() const { return world_.commands; }

  /// Takes a step of so many micro-batches over all ranks: `accumulate` and the update if it
  /// `trains`, and otherwise `evaluate`.
  RankPlan step(std::size_t micro_batches, bool trains) {
    const std::size_t sent = comm_.bytes_sent();
    reset_peak_memory();
    if (trains) {
      accumulate(parameters_, split_batch(micro_batches, 1), loss_);
      optimizer_->step();
    } else {
      evaluate(model_, split_batch(micro_batches, 1), loss_);
    }
    const std::shared_ptr<Disk> disk = sharded()->disk();
    return {.held = optimizer_->memory_bytes(),
            .at_peak = context().ledger->at_peak(),
            .sent = comm_.bytes_sent() - sent,
            .offloaded = disk ? disk->size() : 0};
  }

  /// How many weights each of this rank's data-parallel ranks owns.
  std::vector<std::size_t> weights_owned() const {
    std::vector<std::size_t> owned(mesh_.data.group().size());
    for (const Unit& unit : sharded()->weights().units()) {
      for (const Flat& flat : unit.flats()) {
        const std::vector<Range>& chunks = flat.weights.layout().chunks;
        for (std::size_t rank = 0; rank < owned.size(); ++rank) {
          owned[rank] += chunks[rank % chunks.size()].size();
        }
      }
    }
    return owned;
  }

 private:
  std::shared_ptr<ShardState> sharded() const { return shard_state_of(parameters_.front()); }

  Module& model_;
  std::vector<Parameter> parameters_ = model_.parameters();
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
};

}  // namespace detail

/// Stands for `tensor_parallel` on `ranks` ranks, in a model that is only to be planned.
inline TensorParallel planned_tensor_parallel(std::size_t ranks, std::size_t slices) {
  if (ranks == 0) {
    detail::fail("planned_tensor_parallel: there must be at least one rank");
  }
  if (ranks == 1) {
    return TensorParallel(slices);
  }
  return TensorParallel(slices, std::make_shared<detail::PlannedSliceRanks>(ranks));
}

}  // namespace lockstep
