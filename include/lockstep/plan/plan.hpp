#pragma once

// Predicts a run from the same units, layouts and policy that the run will use. Parameters take no
// memory until they are used, so planning a model allocates none of it.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lockstep/core/sweep.hpp"
#include "lockstep/dist/layout.hpp"
#include "lockstep/dist/policy.hpp"
#include "lockstep/nn/footprint.hpp"
#include "lockstep/optim/groups.hpp"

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
  MemoryBytes held;      ///< Between steps, as `memory_bytes()` will give.
  MemoryBytes at_peak;   ///< At the moment when the rank holds the most.
  std::size_t sent = 0;  ///< Bytes a step.
};

namespace detail {

class Planner {
 public:
  Planner(Module& model, const PlanOptions& options, const Groups& rule)
      : options_(options), rule_(rule), world_(static_cast<std::size_t>(options.world)) {
    if (options.world < 1 || options.micro_batches == 0) {
      fail("plan: there are ", options.world, " ranks and ", options.micro_batches,
           " micro-batches, but there must be at least one of each");
    }
    const std::vector<Outline> outlines = outline(model);
    policy_ = {options.stage, common_dtype(outlines), options.sharding};
    policy_.validate();
    Sharder sharder(world_, [&](const Shape& shape) { return rule.granule(shape); });
    for (const Outline& unit : outlines) {
      UnitBytes& added = units_.emplace_back(UnitBytes{.is_block = unit.listed});
      for (Layout& layout : sharder.lay_out(unit)) {
        const std::size_t bytes = layout.size() * size_of(policy_.compute);
        added.working += policy_.puts_layers_away() ? bytes : 0;
        added.forming += layout.frozen ? 0 : bytes;
        layouts_.push_back(std::move(layout));
      }
    }
  }

  std::vector<RankPlan> ranks() const {
    std::vector<RankPlan> plans(world_);
    for (std::size_t rank = 0; rank < world_; ++rank) {
      RankPlan& plan = plans[rank];
      for (const Layout& layout : layouts_) {
        add_held(layout, rank, plan.held);
        plan.sent += sent(layout, rank);
      }
      plan.at_peak = turns(rank) > 0 ? busiest_moment(rank) : idle_moment();
      plan.at_peak.params += plan.held.params;
      plan.at_peak.grads += plan.held.grads;
      plan.at_peak.optimizer += plan.held.optimizer;
      plan.at_peak.buffers += staging();
    }
    return plans;
  }

 private:
  /// What a unit takes only while its layer runs.
  struct UnitBytes {
    bool is_block = false;
    std::size_t working = 0;
    std::size_t forming = 0;
  };

  /// The micro-batches that a rank has in a step.
  std::size_t turns(std::size_t rank) const {
    return chunk_at(options_.micro_batches, world_, rank).size();
  }

  void add_held(const Layout& layout, std::size_t rank, MemoryBytes& held) const {
    const std::size_t chunk = layout.chunks[rank].size();
    const std::size_t shard = policy_.offloads() ? 0 : chunk;
    const Range stepped = policy_.shards_optimizer() ? layout.chunks[rank] : layout.whole();
    held.params +=
        (policy_.shards_parameters() ? shard : layout.size()) * size_of(policy_.weight_type());
    if (policy_.keeps_master(layout.frozen) && !policy_.offloads()) {
      held.optimizer += stepped.size() * size_of(policy_.compute);
    }
    if (layout.frozen) {
      return;
    }
    const std::size_t whole = policy_.shards_gradients() ? 0 : layout.size();
    const std::size_t sum = policy_.shards_parameters() ? shard : chunk;
    held.grads +=
        (whole + (policy_.shards_optimizer() ? sum : 0)) * size_of(policy_.gradient_type());
    for (const auto& [parameter, range] : layout.segments) {
      for (const Slot& slot : rule_.slots(0, parameter.shape(), policy_.compute)) {
        if (slot.shared != 0 || !policy_.offloads()) {
          held.optimizer += entries_of(slot, within(stepped, range)).size() * size_of(slot.dtype);
        }
      }
    }
  }

  /// Assumes that a micro-batch calls each layer once.
  std::size_t sent(const Layout& layout, std::size_t rank) const {
    const std::size_t mine = layout.chunks[rank].size();
    const std::size_t gathered = mine * (world_ - 1);
    const std::size_t rounds = ceil_div(options_.micro_batches, world_);
    std::size_t weights = policy_.shards_parameters() ? 2 * rounds * gathered : 0;
    std::size_t gradients = 0;
    if (!layout.frozen) {
      const std::size_t reductions =
          policy_.options.no_sync ? std::min<std::size_t>(turns(rank), 1) : turns(rank);
      gradients = reductions * (layout.size() - mine) + (policy_.shards_gradients() ? 0 : gathered);
      weights += policy_.shards_optimizer() && !policy_.shards_parameters() ? gathered : 0;
    }
    return weights * size_of(policy_.weight_type()) + gradients * size_of(policy_.gradient_type());
  }

  /// Walks backward through the units as the conductor will, taking them to run in the order they
  /// were added. The root's weights and gradient are there throughout, as a tied embedding's are.
  MemoryBytes busiest_moment(std::size_t rank) const {
    const bool overlaps = policy_.overlaps(options_.remote);
    const bool postpones = policy_.options.no_sync && options_.micro_batches > world_;
    const Footprint& footprint = options_.activations;
    const UnitBytes& root = units_.front();
    std::size_t all_forming = 0;
    for (const UnitBytes& unit : units_) {
      all_forming += unit.forming;
    }
    MemoryBytes most;
    std::size_t activations = footprint.block;
    std::size_t bucket = 0;      // Gradients that wait for their bucket to fill.
    std::size_t travelling = 0;  // The bucket before that one.
    // First the root's own ops, which end the forward pass, and then each layer.
    for (std::size_t place = units_.size(); place > 0; --place) {
      const UnitBytes unit = place == units_.size() ? UnitBytes{} : units_[place];
      const bool prefetches = overlaps && policy_.shards_parameters() && place > 1;
      const bool is_head = place + (root.forming + root.working == 0 ? 1 : 0) >= units_.size();
      bucket += unit.forming;
      const MemoryBytes now{
          .params = root.working + unit.working + (prefetches ? units_[place - 1].working : 0),
          .grads = postpones && turns(rank) > 1 ? all_forming : root.forming + bucket + travelling,
          .activations = is_head ? footprint.head : activations};
      most = now.total() > most.total() ? now : most;
      activations -= unit.is_block ? std::min(activations, footprint.freed) : 0;
      const std::size_t sent = bucket / size_of(policy_.compute) * size_of(policy_.gradient_type());
      if (!postpones && sent >= policy_.options.bucket_bytes) {
        travelling = overlaps ? bucket : 0;
        bucket = 0;
      }
    }
    return most;
  }

  /// A rank with no micro-batch only takes part in gathers, and steps its chunks a window at a
  /// time.
  MemoryBytes idle_moment() const {
    MemoryBytes most{.buffers = memory_window * size_of(policy_.compute)};
    for (const UnitBytes& unit : units_) {
      if (policy_.shards_parameters() && unit.working > most.total()) {
        most = {.params = unit.working};
      }
    }
    return most;
  }

  /// Gradients received from other processes, and the two frames of a fold on disk.
  std::size_t staging() const {
    const std::size_t senders = std::min(world_ - 1, options_.micro_batches);
    const bool on_disk = policy_.offloads() && policy_.shards_parameters();
    return (options_.remote ? 2 * senders * policy_.options.bucket_bytes : 0) +
           (on_disk ? 2 * disk_window * size_of(policy_.gradient_type()) : 0);
  }

  const PlanOptions& options_;
  const Groups& rule_;
  std::size_t world_;
  Policy policy_;
  std::vector<Layout> layouts_;
  std::vector<UnitBytes> units_;
};

}  // namespace detail

/// What each rank will hold and send when `model` is trained by `accumulate` and `Opt`.
template <class Opt>
std::vector<RankPlan> plan(Module& model, const PlanOptions& options,
                           const typename Opt::Options& optimizer = {}) {
  return detail::Planner(model, options, detail::GroupsOf<typename Opt::Rule>(optimizer)).ranks();
}

}  // namespace lockstep
