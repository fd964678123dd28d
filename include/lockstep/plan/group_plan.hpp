#pragma once

// What the ranks of one data-parallel group hold and send, for the units that they shard.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "lockstep/core/windowed_pass.hpp"
#include "lockstep/dist/detail/flat_gradients.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/dist/detail/policy.hpp"
#include "lockstep/nn/footprint.hpp"
#include "lockstep/optim/groups.hpp"
#include "lockstep/optim/update.hpp"
#include "lockstep/plan/replay.hpp"
#include "lockstep/plan/stages.hpp"

namespace lockstep {

struct PlanOptions {
  int world = 1;
  int stage = 0;                  ///< 0 is DDP.
  std::size_t micro_batches = 1;  ///< In a step, over all ranks.
  ShardOptions sharding{};
  bool remote = false;      ///< Whether the ranks are MPI processes.
  Footprint activations{};  ///< Of one micro-batch.
  MeshShape mesh{};
  /// From `stage_footprints`, in place of `activations`. A pipeline or tensor parallelism needs it.
  std::vector<StageFootprint> stages{};
};

struct RankPlan {
  MemoryBytes held;           ///< Between steps, as `memory_bytes()` will give.
  MemoryBytes at_peak;        ///< At the moment when the rank holds the most.
  std::size_t sent = 0;       ///< Bytes a step.
  std::size_t offloaded = 0;  ///< The size of its file in the offload folder.
};

namespace detail {

class GroupPlanner {
 public:
  using Filter = std::function<bool(const Parameter&)>;

  /// A parameter that `is_lent` to other pipeline stages is gathered once more in each step.
  GroupPlanner(const std::vector<UnitSpec>& units, const std::vector<PassEvent>& events,
               const PlanOptions& options, Policy policy, const Groups& rule, const Filter& is_lent)
      : options_(options),
        world_(static_cast<std::size_t>(data_ranks(options.world, options.mesh))),
        shards_(options.mesh.shard_size == 0 || options.stage == 0
                    ? world_
                    : static_cast<std::size_t>(options.mesh.shard_size)),
        policy_(std::move(policy)),
        events_(events) {
    Sharder sharder(shards_, [&](const Shape& shape) { return rule.granule(shape); });
    for (const UnitSpec& unit : units) {
      units_.emplace_back();
      lent_.push_back(static_cast<std::size_t>(
          std::count_if(unit.parameters.begin(), unit.parameters.end(), is_lent)));
      for (Layout& layout : sharder.lay_out(unit)) {
        add_buffer(std::move(layout), rule);
      }
    }
  }

  std::vector<RankPlan> ranks() const {
    const AsThreadRank threads(options_.remote ? 1 : static_cast<std::size_t>(options_.world));
    const Replay only_pass = replay(true);
    const Replay later_pass = replay(false);
    const MemoryBytes idle = idle_peak();
    std::vector<RankPlan> plans(world_);
    for (std::size_t rank = 0; rank < world_; ++rank) {
      RankPlan& plan = plans[rank];
      MemoryBytes update;
      for (const FlatBuffer& flat : buffers_) {
        add_held(flat, rank, plan);
        plan.sent += sent(flat, rank, only_pass);
        update.buffers = std::max(update.buffers, update_bytes(flat, rank));
      }
      const MemoryBytes& pass =
          turns(rank) == 0 ? idle : (turns(rank) == 1 ? only_pass : later_pass).peak();
      plan.at_peak = pass.total() >= update.total() ? pass : update;
      plan.at_peak.params += plan.held.params;
      plan.at_peak.grads += plan.held.grads;
      plan.at_peak.optimizer += plan.held.optimizer;
    }
    return plans;
  }

  /// Of the optimizer's state for the `counted` parameters, without the master weights.
  std::size_t state_bytes(const Filter& counted) const {
    std::size_t bytes = 0;
    for (const FlatBuffer& flat : buffers_) {
      for (const Trainable& parameter : flat.trainable) {
        for (const Slot& slot : parameter.slots) {
          const std::size_t entries = entries_of(slot, {0, parameter.range.size()}).size();
          bytes += counted(parameter.parameter) ? entries * size_of(slot.dtype) : 0;
        }
      }
    }
    return bytes;
  }

 private:
  struct Trainable {
    Parameter parameter;
    Range range;  ///< Within its flat buffer.
    std::size_t granule = 1;
    std::vector<Slot> slots;
  };

  struct FlatBuffer {
    Layout layout;
    std::size_t unit = 0;
    std::vector<Trainable> trainable;
    std::vector<Range> summed;  ///< By rank: the elements whose gradients it adds up.
  };

  void add_buffer(Layout layout, const Groups& rule) {
    UnitBytes& unit = units_.back();
    const std::size_t bytes = layout.size() * size_of(policy_.compute);
    unit.unsharded += policy_.reshards() ? bytes : 0;
    std::vector<Trainable> trainable;
    if (!layout.frozen) {
      const bool reduces_once = options_.micro_batches == 1 || policy_.options.no_sync;
      unit.unreduced = reduces_once && policy_.forms_in_place(world_) ? 0 : bytes;
      unit.offered = layout.size() * size_of(policy_.gradient_type());
      unit.staging = staging(ceil_div(unit.offered, world_));
      for (const auto& [parameter, range] : layout.segments) {
        trainable.push_back({parameter, range, rule.granule(parameter.shape()),
                             rule.slots(0, parameter.shape(), policy_.compute)});
      }
    }
    std::vector<Range> summed = summed_parts(layout, world_ / shards_);
    buffers_.push_back(
        {std::move(layout), units_.size() - 1, std::move(trainable), std::move(summed)});
  }

  /// To reduce a chunk of `bytes`: a window from each other process, and two of a sum on disk.
  std::size_t staging(std::size_t bytes) const {
    const std::size_t window = std::min(bytes, policy_.options.bucket_bytes);
    const std::size_t senders = options_.remote ? std::min(world_ - 1, options_.micro_batches) : 0;
    const std::size_t frame = std::min(window, disk_window * size_of(policy_.gradient_type()));
    return senders * window + (shards_on_disk() ? 2 * frame : 0);
  }

  bool shards_on_disk() const { return policy_.offloads() && policy_.shards_parameters(); }

  /// The micro-batches that a rank has in a step.
  std::size_t turns(std::size_t rank) const {
    return chunk_at(options_.micro_batches, world_, rank).size();
  }

  /// The elements of a buffer that a rank's optimizer steps.
  Range stepped(const Layout& layout, std::size_t rank) const {
    return policy_.shards_optimizer() ? layout.chunks[rank % shards_] : layout.whole();
  }

  void add_held(const FlatBuffer& flat, std::size_t rank, RankPlan& plan) const {
    const auto add = [&](std::size_t& held, bool on_disk, std::size_t count, DType dtype) {
      const std::size_t bytes = count * size_of(dtype);
      (on_disk ? plan.offloaded : held) += on_disk ? round_up(bytes, cache_line) : bytes;
    };
    const Layout& layout = flat.layout;
    const std::size_t chunk = layout.chunks[rank % shards_].size();
    const Range mine = stepped(layout, rank);
    add(plan.held.params, shards_on_disk(), policy_.shards_parameters() ? chunk : layout.size(),
        policy_.weight_type());
    if (policy_.keeps_master(layout.frozen)) {
      add(plan.held.optimizer, policy_.offloads(), mine.size(), policy_.compute);
    }
    if (!layout.frozen && !policy_.shards_gradients()) {
      add(plan.held.grads, false, layout.size(), policy_.gradient_type());
    }
    if (!layout.frozen && policy_.shards_optimizer()) {
      add(plan.held.grads, shards_on_disk(), chunk, policy_.gradient_type());
    }
    for (const Trainable& parameter : flat.trainable) {
      for (const Slot& slot : parameter.slots) {
        add(plan.held.optimizer, policy_.offloads() && slot.shared == 0,
            entries_of(slot, within(mine, parameter.range)).size(), slot.dtype);
      }
    }
  }

  /// The optimizer takes windows of scaled gradients, and two windows of each array on disk.
  std::size_t update_bytes(const FlatBuffer& flat, std::size_t rank) const {
    std::size_t on_disk = 0;  // Bytes for each element.
    on_disk += policy_.offloads() && policy_.keeps_master(false) ? size_of(policy_.compute) : 0;
    on_disk +=
        shards_on_disk() ? size_of(policy_.weight_type()) + size_of(policy_.gradient_type()) : 0;
    std::size_t most = 0;
    for (const Trainable& parameter : flat.trainable) {
      const std::size_t mine = within(stepped(flat.layout, rank), parameter.range).size();
      const std::size_t window =
          policy_.offloads() ? std::min(round_up(disk_window, parameter.granule), mine) : mine;
      std::size_t frames = window * on_disk;
      for (const Slot& slot : parameter.slots) {
        const bool offloaded = policy_.offloads() && slot.shared == 0;
        frames += offloaded ? ceil_div(window, slot.stride) * size_of(slot.dtype) : 0;
      }
      const std::size_t scaled = update_scratch_bytes(window, parameter.granule, policy_.compute);
      most = std::max(most, 2 * frames + scaled);
    }
    return most;
  }

  std::size_t sent(const FlatBuffer& flat, std::size_t rank, const Replay& pass) const {
    const Layout& layout = flat.layout;
    const std::size_t mine = layout.chunks[rank % shards_].size();
    const std::size_t gathered = mine * (shards_ - 1);
    const std::size_t summed = flat.summed[rank].size();
    const std::size_t rounds = ceil_div(options_.micro_batches, world_);
    std::size_t weights = policy_.shards_parameters()
                              ? (pass.gathers(flat.unit) * rounds + lent_[flat.unit]) * gathered
                              : 0;
    std::size_t gradients = 0;
    if (!layout.frozen && pass.has_backward()) {
      const std::size_t reductions =
          policy_.options.no_sync ? std::min<std::size_t>(turns(rank), 1) : turns(rank);
      gradients = reductions * (layout.size() - summed) + summed * (world_ / shards_ - 1) +
                  (policy_.shards_gradients() ? 0 : gathered);
      weights += policy_.shards_optimizer() && !policy_.shards_parameters() ? gathered : 0;
    }
    return weights * size_of(policy_.weight_type()) + gradients * size_of(policy_.gradient_type());
  }

  Replay replay(bool is_first) const {
    const bool overlaps = policy_.overlaps(options_.remote);
    return {events_,
            units_,
            {.bucket_bytes = policy_.options.bucket_bytes,
             .overlaps = overlaps,
             .prefetches = overlaps && policy_.shards_parameters(),
             .no_sync = policy_.options.no_sync && options_.micro_batches > world_,
             .is_first = is_first}};
  }

  /// A rank with no micro-batch only takes part in gathers and reductions, one at a time.
  MemoryBytes idle_peak() const {
    MemoryBytes most;
    for (const UnitBytes& unit : units_) {
      for (const MemoryBytes& now :
           {MemoryBytes{.params = policy_.shards_parameters() ? unit.unsharded : 0},
            MemoryBytes{.buffers = unit.staging}}) {
        most = now.total() > most.total() ? now : most;
      }
    }
    return most;
  }

  const PlanOptions& options_;
  std::size_t world_;
  std::size_t shards_;
  Policy policy_;
  std::vector<FlatBuffer> buffers_;
  std::vector<UnitBytes> units_;
  std::vector<std::size_t> lent_;  // By unit.
  const std::vector<PassEvent>& events_;
};

}  // namespace detail

}  // namespace lockstep
