#pragma once

#include <optional>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/plan/dry_rank.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE const SliceRanks*& PlannedSliceRanks::running() {
  thread_local const SliceRanks* ranks = nullptr;
  return ranks;
}

LOCKSTEP_INLINE void PlannedSliceRanks::add(const Tensor& term, void* sum, bool first,
                                            bool in_reverse) const {
  if (running() != nullptr) {
    running()->add(term, sum, first, in_reverse);
  }
}

LOCKSTEP_INLINE void PlannedSliceRanks::share(void* sum, std::size_t count, DType dtype) const {
  if (running() != nullptr) {
    running()->share(sum, count, dtype);
  }
}

LOCKSTEP_INLINE DryRank::DryRank(Module& model, const PlanOptions& options,
                                 const MakeOptimizer& make_optimizer, DryWorld world, Turns& turns)
    : model_(model),
      loss_([&](const MicroBatch& part) {
        park_other_stages();
        return options.activations.loss(model, part.begin);
      }),
      dry_(model, world.remote ? 1 : world.size, options.teacher),
      world_(std::move(world)),
      mesh_(comm_, options.mesh) {
  world_.wait_until = [this, &turns](const std::function<bool()>& ready) {
    bool came = false;
    dry_.pause([&] { came = turns.wait_until(ready); });
    return came;
  };
  for (const Parameter& parameter : dry_.parameters()) {
    std::optional<SliceOf>& slice = state_of(parameter).slice;
    if (slice && slice->ranks > 1 && slice->group == nullptr) {
      slice->group = &mesh_.tensor.group();
    }
  }
  optimizer_ = make_optimizer(mesh_);
  if (options.teacher != nullptr) {
    teacher_.emplace(*options.teacher, mesh_,
                     Sharding{.stage = options.stage, .options = options.sharding});
  }
}

LOCKSTEP_INLINE RankPlan DryRank::step(std::size_t micro_batches, bool trains) {
  reset_peak_memory();
  std::size_t sent = bytes_of_step(micro_batches, trains);
  const IslandHooks* const islands = sharded()->islands().get();
  if (trains && islands != nullptr && islands->period() > 1) {
    // DiLoCo's steps are all like its second, apart from its first and the outer one.
    sent += (islands->period() - 1) * bytes_of_step(micro_batches, trains);
    const std::size_t before = comm_.bytes_sent();
    optimizer_->finish();
    sent = (sent + comm_.bytes_sent() - before) / islands->period();
  }
  std::size_t island_state = 0;
  for (const Parameter& parameter : islands != nullptr ? own_ : std::vector<Parameter>{}) {
    for (const IslandArray& array : islands->arrays(parameter)) {
      island_state += array.counted ? array.held.size() * size_of(array.dtype) : 0;
    }
  }
  const auto offloaded = [](const Parameter& parameter) -> std::size_t {
    const std::shared_ptr<Disk> disk = shard_state_of(parameter)->disk();
    return disk ? disk->size() : 0;
  };
  RankPlan plan{.held = optimizer_->memory_bytes(),
                .at_peak = context().ledger->at_peak(),
                .sent = sent,
                .offloaded = offloaded(own_.front()),
                .island_state = island_state};
  if (teacher_) {
    plan.held.params += teacher_->memory_bytes().total();
    plan.offloaded += offloaded(dry_.parameters().back());
  }
  return plan;
}

LOCKSTEP_INLINE std::size_t DryRank::bytes_of_step(std::size_t micro_batches, bool trains) {
  const std::size_t sent = comm_.bytes_sent();
  {
    const Override parked(parked_, false);
    const auto unpark = [](DryRun* dry) { dry->unpark(); };
    const std::unique_ptr<DryRun, decltype(unpark)> guard(&dry_, unpark);
    if (trains) {
      accumulate(own_, split_batch(micro_batches, 1), loss_);
    } else {
      evaluate(model_, split_batch(micro_batches, 1), loss_);
    }
  }
  if (trains) {
    optimizer_->step();
  }
  return comm_.bytes_sent() - sent;
}

LOCKSTEP_INLINE void DryRank::park_other_stages() {
  if (!std::exchange(parked_, true) && sharded()->parts().stage() != nullptr) {
    dry_.park([&parts = sharded()->parts()](const Parameter& parameter) {
      return !parts.holds(parameter) && !parts.borrows(parameter);
    });
  }
}

LOCKSTEP_INLINE std::vector<std::size_t> DryRank::weights_owned() const {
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

}  // namespace detail

LOCKSTEP_INLINE TensorParallel planned_tensor_parallel(std::size_t ranks, std::size_t slices) {
  if (ranks == 0) {
    detail::fail("planned_tensor_parallel: there must be at least one rank");
  }
  if (ranks == 1) {
    return TensorParallel(slices);
  }
  return TensorParallel(slices, std::make_shared<detail::PlannedSliceRanks>(ranks));
}

}  // namespace lockstep
