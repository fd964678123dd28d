#pragma once

// Predicts a run from the same units, layouts and policy that the run will use, and from a dry run
// of its graph. Parameters take no memory until they are used, so planning allocates none of them.

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "lockstep/core/windowed_pass.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/dist/detail/policy.hpp"
#include "lockstep/nn/footprint.hpp"
#include "lockstep/optim/groups.hpp"
#include "lockstep/optim/update.hpp"
#include "lockstep/plan/replay.hpp"

namespace lockstep {

struct PlanOptions {
  int world = 1;
  int stage = 0;                  ///< 0 is DDP.
  std::size_t micro_batches = 1;  ///< In a step, over all ranks.
  ShardOptions sharding{};
  bool remote = false;      ///< Whether the ranks are MPI processes.
  Footprint activations{};  ///< Of one micro-batch.
};

struct RankPlan {
  MemoryBytes held;           ///< Between steps, as `memory_bytes()` will give.
  MemoryBytes at_peak;        ///< At the moment when the rank holds the most.
  std::size_t sent = 0;       ///< Bytes a step.
  std::size_t offloaded = 0;  ///< The size of its file in the offload folder.
};

namespace detail {

class Planner {
 public:
  Planner(Module& model, const PlanOptions& options, const Groups& rule)
      : options_(options), world_(static_cast<std::size_t>(options.world)) {
    if (options.world < 1 || options.micro_batches == 0) {
      fail("plan: there are ", options.world, " ranks and ", options.micro_batches,
           " micro-batches, but there must be at least one of each");
    }
    const std::vector<UnitSpec> units = find_units(model);
    policy_ = {options.stage, common_dtype(units), options.sharding};
    policy_.validate();
    Sharder sharder(world_, [&](const Shape& shape) { return rule.granule(shape); });
    for (const UnitSpec& unit : units) {
      units_.emplace_back();
      for (Layout& layout : sharder.lay_out(unit)) {
        add_buffer(std::move(layout), rule);
      }
    }
    const Footprint& footprint = options.activations;
    events_ = footprint.record ? unit_events(*footprint.record, model, units)
                               : unit_events(footprint, units);
  }

  std::vector<RankPlan> ranks() const {
    const AsThreadRank threads(options_.remote ? 1 : world_);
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

  /// Of the optimizer's state on all ranks together, without the master weights.
  std::size_t state_bytes() const {
    std::size_t bytes = 0;
    for (const FlatBuffer& flat : buffers_) {
      for (const Trainable& parameter : flat.trainable) {
        for (const Slot& slot : parameter.slots) {
          bytes += entries_of(slot, {0, parameter.range.size()}).size() * size_of(slot.dtype);
        }
      }
    }
    return bytes;
  }

 private:
  struct Trainable {
    Range range;  ///< Within its flat buffer.
    std::size_t granule = 1;
    std::vector<Slot> slots;
  };

  struct FlatBuffer {
    Layout layout;
    std::size_t unit = 0;
    std::vector<Trainable> trainable;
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
        trainable.push_back({range, rule.granule(parameter.shape()),
                             rule.slots(0, parameter.shape(), policy_.compute)});
      }
    }
    buffers_.push_back({std::move(layout), units_.size() - 1, std::move(trainable)});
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
    return policy_.shards_optimizer() ? layout.chunks[rank] : layout.whole();
  }

  void add_held(const FlatBuffer& flat, std::size_t rank, RankPlan& plan) const {
    const auto add = [&](std::size_t& held, bool on_disk, std::size_t count, DType dtype) {
      const std::size_t bytes = count * size_of(dtype);
      (on_disk ? plan.offloaded : held) += on_disk ? round_up(bytes, cache_line) : bytes;
    };
    const Layout& layout = flat.layout;
    const std::size_t chunk = layout.chunks[rank].size();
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
    const std::size_t mine = layout.chunks[rank].size();
    const std::size_t gathered = mine * (world_ - 1);
    const std::size_t rounds = ceil_div(options_.micro_batches, world_);
    std::size_t weights =
        policy_.shards_parameters() ? pass.gathers(flat.unit) * rounds * gathered : 0;
    std::size_t gradients = 0;
    if (!layout.frozen && pass.has_backward()) {
      const std::size_t reductions =
          policy_.options.no_sync ? std::min<std::size_t>(turns(rank), 1) : turns(rank);
      gradients = reductions * (layout.size() - mine) + (policy_.shards_gradients() ? 0 : gathered);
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
  Policy policy_;
  std::vector<FlatBuffer> buffers_;
  std::vector<UnitBytes> units_;
  std::vector<PassEvent> events_;
};

}  // namespace detail

/// What each rank will hold and send when `model` is trained by `accumulate` and `Opt`.
template <class Opt>
std::vector<RankPlan> plan(Module& model, const PlanOptions& options,
                           const typename Opt::Options& optimizer = {}) {
  return detail::Planner(model, options, detail::GroupsOf<typename Opt::Rule>(optimizer)).ranks();
}

}  // namespace lockstep
